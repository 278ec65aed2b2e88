# The languages that Tidepool knows. docs/languages.md explains the fields.
# TIDEPOOL_LANGUAGES_FILE names a file of the same form, whose entries are added to these or replace them.

- id: bash
  name: Bash
  aliases: [sh, shell]
  suffixes: [sh, bash]
  sourceName: main.sh
  version: bash --version
  # A script turns extended patterns on as it runs, which a syntax check does not see.
  compile: bash -O extglob -n {{main}}
  command: bash {{main}}
  outOfMemory: ["xmalloc: cannot allocate", "xrealloc: cannot allocate"]

- id: c
  name: C
  suffixes: [c]
  sourceName: main.c
  version: cc -fsyntax-only -xc /dev/null && cc -dumpfullversion -dumpversion
  compile: cc -O2 -pthread -I. -o main {{sources}} -lm
  command: ./main
  unbuffered: stdbuf -o0 ./main

- id: cpp
  name: C++
  aliases: [c++, cxx]
  suffixes: [cpp, cc, cxx, c++, C]
  sourceName: main.cpp
  version: c++ -std=gnu++20 -fsyntax-only -xc++ /dev/null && c++ -dumpfullversion -dumpversion
  compile: c++ -std=gnu++20 -O2 -pthread -I. -o main {{sources}}
  command: ./main
  unbuffered: stdbuf -o0 ./main
  outOfMemory: ["std::bad_alloc"]

- id: csharp
  name: C#
  aliases: ["c#", cs]
  suffixes: [cs]
  sourceName: Main.cs
  version: command -v mono >/dev/null && mcs --version
  compile: mcs -optimize+ -unsafe -codepage:utf8 -r:System.Numerics -out:main.exe {{sources}}
  command: mono --gc-params=soft-heap-limit=${TIDEPOOL_HEAP_MB}m main.exe
  outOfMemory: [System.OutOfMemoryException]

- id: go
  name: Go
  aliases: [golang]
  suffixes: [go]
  sourceName: main.go
  version: go version
  compile: go build -o main {{sources}}
  # Go 1.20 and later compile the standard library too.
  compileTimeLimit: 90
  command: env GOMEMLIMIT=${TIDEPOOL_HEAP_MB}MiB ./main
  outOfMemory: ["runtime: out of memory"]

- id: haskell
  name: Haskell
  aliases: [hs]
  suffixes: [hs, lhs]
  sourceName: Main.hs
  # The compiler is of no use without its package database.
  version: ghc-pkg latest base >/dev/null && ghc --numeric-version
  compile: ghc -v0 -O -rtsopts -outputdir .build -o main {{sources}}
  compileTimeLimit: 60
  command: ./main +RTS -M${TIDEPOOL_HEAP_MB}m -RTS
  outOfMemory: [Heap exhausted, heap overflow]

- id: java
  name: Java
  suffixes: [java]
  sourceName: Main.java
  entryPoint: java
  version: javac -J-XX:+UseSerialGC -version
  compile: >-
    javac -J-Xmx${TIDEPOOL_HEAP_MB}m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -d . {{sources}}
  # A small young generation lets one array take most of the heap.
  command: >-
    java -Xmx${TIDEPOOL_HEAP_MB}m -Xss${TIDEPOOL_STACK_MB}m -XX:+UseSerialGC -XX:NewRatio=8 -XX:-UsePerfData
    -Dfile.encoding=UTF-8 {{class}}
  outOfMemory: [java.lang.OutOfMemoryError]

- id: javascript
  name: JavaScript
  aliases: [js, node, nodejs]
  suffixes: [js, mjs, cjs]
  sourceName: main.js
  version: node --version
  compile: node --check {{main}}
  command: >-
    node --max-old-space-size=$TIDEPOOL_HEAP_MB --max-semi-space-size=$((TIDEPOOL_MEMORY_MB / 128 + 1))
    --stack-size=$((TIDEPOOL_STACK_MB * 1024)) {{main}}
  outOfMemory: [JavaScript heap out of memory, Array buffer allocation failed]

- id: kotlin
  name: Kotlin
  aliases: [kt]
  suffixes: [kt]
  sourceName: Main.kt
  # The compiler takes seconds to tell its version, so its distribution's file is asked first.
  version: >-
    command -v java >/dev/null && compiler=$(command -v kotlinc) &&
    { cat "$(dirname "$(readlink -f "$compiler")")/../build.txt" 2>/dev/null || kotlinc -version; }
  compile: >-
    kotlinc -J-Xmx$((TIDEPOOL_MEMORY_MB / 2))m -J-Xms32m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -nowarn
    -include-runtime -no-reflect -d main.jar {{sources}}
  compileTimeLimit: 120
  command: >-
    java -Xmx${TIDEPOOL_HEAP_MB}m -Xss${TIDEPOOL_STACK_MB}m -XX:+UseSerialGC -XX:NewRatio=8 -XX:-UsePerfData
    -Dfile.encoding=UTF-8 -jar main.jar
  outOfMemory: [java.lang.OutOfMemoryError]

- id: lua
  name: Lua
  suffixes: [lua]
  sourceName: main.lua
  version: command -v luac >/dev/null && lua -v
  compile: luac -p {{main}}
  command: lua {{main}}
  unbuffered: stdbuf -o0 lua {{main}}
  outOfMemory: [not enough memory]

- id: octave
  name: Octave
  suffixes: [m]
  sourceName: main.m
  version: octave-cli --version
  compile: >-
    env MAIN={{main}} octave-cli --norc --no-history --quiet
    --eval '__parse_file__(make_absolute_filename(getenv("MAIN")))'
  command: octave-cli --norc --no-history --quiet {{main}}
  outOfMemory: [out of memory or dimension too large]

- id: pascal
  name: Pascal
  aliases: [fpc, freepascal]
  suffixes: [pas, pp, PAS]
  sourceName: main.pas
  version: fpc -iV
  compile: fpc -O2 -l- -v0 -ve -FE. -omain {{main}}
  command: ./main
  outOfMemory: [Runtime error 203, EOutOfMemory]

- id: perl
  name: Perl
  suffixes: [pl]
  sourceName: main.pl
  version: perl -e 'printf "%vd", $^V'
  compile: perl -I. -c {{main}}
  command: perl -I. {{main}}
  unbuffered: env PERLIO=:unix perl -I. {{main}}
  outOfMemory: [Out of memory]

- id: php
  name: PHP
  suffixes: [php]
  sourceName: main.php
  version: php -r 'echo PHP_VERSION;'
  compile: php -d display_errors=stderr -d log_errors=0 -l {{main}}
  command: php -d display_errors=stderr -d log_errors=0 -d memory_limit=-1 {{main}}
  outOfMemory: ["Out of memory (allocated"]

- id: python
  name: Python
  aliases: [py, python3]
  suffixes: [py]
  sourceName: main.py
  version: python3 --version
  compile: python3 -I -m py_compile {{main}}
  command: python3 {{main}}
  unbuffered: python3 -u {{main}}
  outOfMemory: [MemoryError]

- id: r
  name: R
  aliases: [rscript]
  suffixes: [r, R]
  sourceName: main.r
  version: Rscript --version
  compile: Rscript --default-packages=base -e 'invisible(parse(commandArgs(TRUE)))' {{main}}
  command: Rscript {{main}}
  outOfMemory: [cannot allocate vector, cannot allocate memory]

- id: ruby
  name: Ruby
  aliases: [rb]
  suffixes: [rb]
  sourceName: main.rb
  version: ruby --version
  compile: ruby -c {{main}}
  command: env RUBY_THREAD_VM_STACK_SIZE=$((TIDEPOOL_STACK_MB * 524288)) ruby {{main}}
  unbuffered: ruby -e 'STDOUT.sync = true; load($0 = ARGV.shift)' {{main}}
  outOfMemory: [NoMemoryError]

- id: rust
  name: Rust
  aliases: [rs]
  suffixes: [rs]
  sourceName: main.rs
  version: rustc --version
  compile: rustc --edition 2021 -O --crate-name main -o main {{main}}
  compileTimeLimit: 60
  command: ./main
  outOfMemory: [memory allocation of]

- id: sql
  name: SQL (SQLite)
  aliases: [sqlite, sqlite3]
  suffixes: [sql]
  sourceName: main.sql
  version: sqlite3 --version
  # A case's input is SQL too, and runs first. It makes the tables that the source queries.
  command: "{ cat; echo ';'; cat {{main}}; } | sqlite3 -batch -bail"
  outOfMemory: [out of memory]

- id: typescript
  name: TypeScript
  aliases: [ts]
  suffixes: [ts]
  sourceName: main.ts
  # A program cannot read its input without the types of Node.js.
  version: >-
    ls -d /usr/local/lib/node_modules/@types/node /usr/lib/node_modules/@types/node 2>/dev/null | grep -q . &&
    command -v node >/dev/null && tsc --version
  compile: >-
    tsc --target es2022 --lib es2022 --module commonjs --moduleDetection force --esModuleInterop --skipLibCheck
    --typeRoots /usr/local/lib/node_modules/@types,/usr/lib/node_modules/@types --types node {{sources}}
  compileTimeLimit: 60
  command: >-
    node --max-old-space-size=$TIDEPOOL_HEAP_MB --max-semi-space-size=$((TIDEPOOL_MEMORY_MB / 128 + 1))
    --stack-size=$((TIDEPOOL_STACK_MB * 1024)) {{stem}}.js
  outOfMemory: [JavaScript heap out of memory, Array buffer allocation failed]
