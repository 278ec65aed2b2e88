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
  judge0:
    - ids: [46]
      sourceName: script.sh
      command: bash script.sh
    - ids: [43]
      name: Plain Text
      sourceName: text.txt
      command: cat text.txt
    - ids: [44]
      name: Executable
      sourceName: a.out
      command: chmod +x a.out && ./a.out
    - ids: [89]
      name: Multi-file program
      multiFile: true
      compile: if [ -f compile.sh ]; then bash compile.sh; elif [ -f compile ]; then bash compile; fi
      command: if [ -f run.sh ]; then exec bash run.sh; else exec bash run; fi
  piston:
    - language: bash
      aliases: [sh]
      versions: [5.1.0, 5.2.0]
      command: bash {{main}}
    - language: file
      aliases: [executable, elf, binary]
      versions: [0.0.1]
      binary: true
      command: chmod +x {{main}} && ./{{main}}

- id: c
  name: C
  suffixes: [c]
  sourceName: main.c
  version: cc -fsyntax-only -xc /dev/null && cc -dumpfullversion -dumpversion
  compile: cc -O2 -pthread -I. -o main {{sources}} -lm
  compileKind: build
  command: ./main
  unbuffered: stdbuf -o0 ./main
  jobe:
    - id: c
      sourceName: prog.c
      compile: gcc {{compileargs}} -o {{main}}.exe {{main}} {{linkargs}}
      command: ./{{main}}.exe {{interpreterargs}}
      defaults: {compileargs: -Wall -Werror -std=c99 -x c}
  judge0:
    - ids: [48, 49, 50, 75, 103, 110]
      name: C (GCC {{version}})
      compile: gcc {{options}} main.c -lm
      command: ./a.out
  piston:
    - language: c
      aliases: [gcc]
      package: gcc
      versions: [10.2.0]
      needsSuffix: true
      compile: gcc -std=c11 {{sources}} -lm
      command: ./a.out

- id: cpp
  name: C++
  aliases: [c++, cxx]
  suffixes: [cpp, cc, cxx, c++, C]
  sourceName: main.cpp
  version: c++ -std=gnu++20 -fsyntax-only -xc++ /dev/null && c++ -dumpfullversion -dumpversion
  compile: c++ -std=gnu++20 -O2 -pthread -I. -o main {{sources}}
  compileKind: build
  prepare:
    # GCC takes the precompiled header that fits the flags and the macros so far, and otherwise the header itself.
    # The second one is for the commands of Jobe and Judge0.
    command: |
      set -e
      cd "$TIDEPOOL_PREPARED"
      mkdir -p bits/stdc++.h.gch
      paths=$(echo '#include <bits/stdc++.h>' | c++ -std=gnu++20 -O2 -pthread -xc++ -M -MT '' - | tr -s ' :\\' '\n')
      header=$(echo "$paths" | grep '/bits/stdc++.h$')
      c++ -std=gnu++20 -O2 -pthread -xc++-header "$header" -o bits/stdc++.h.gch/1
      c++ -xc++-header "$header" -o bits/stdc++.h.gch/2
      echo "$paths" | sed -n 's,.*/,,p' >headers
    # A learner's file with the name of a standard header would replace that, also within <bits/stdc++.h>.
    beforeCompile: >-
      [ -n "$CPATH$CPLUS_INCLUDE_PATH" ] || find . | sed 's,.*/,,' | grep -qxFf "$TIDEPOOL_PREPARED/headers" ||
      export CPLUS_INCLUDE_PATH="$TIDEPOOL_PREPARED"
    # In a message about a precompiled header, the chain of includes lacks the learner's line.
    repeatIf: [In file included from]
  command: ./main
  unbuffered: stdbuf -o0 ./main
  outOfMemory: ["std::bad_alloc"]
  jobe:
    - id: cpp
      sourceName: prog.cpp
      compile: g++ {{compileargs}} -o {{main}}.exe {{main}} {{linkargs}}
      command: ./{{main}}.exe {{interpreterargs}}
      defaults: {compileargs: -Wall -Werror}
  judge0:
    - ids: [52, 53, 54, 76, 105]
      name: C++ (GCC {{version}})
      compile: g++ {{options}} main.cpp
      command: ./a.out
  piston:
    - language: c++
      aliases: [cpp, g++]
      package: gcc
      versions: [10.2.0]
      needsSuffix: true
      compile: g++ -std=c++17 {{sources}}
      command: ./a.out

- id: csharp
  name: C#
  aliases: ["c#", cs]
  suffixes: [cs]
  sourceName: Main.cs
  version: command -v mono >/dev/null && mcs --version
  compile: mcs -optimize+ -unsafe -codepage:utf8 -r:System.Numerics -out:main.exe {{sources}}
  compileKind: build
  command: mono --gc-params=soft-heap-limit=${TIDEPOOL_HEAP_MB}m main.exe
  outOfMemory: [System.OutOfMemoryException]
  judge0:
    - ids: [51]
      name: C# (Mono {{version}})
      compile: mcs -codepage:utf8 -out:main.exe {{options}} Main.cs
  piston:
    - language: csharp
      aliases: ["c#", cs, mono, mono-csharp, "mono-c#", mono-cs]
      package: mono
      versions: [6.12.0]
      needsSuffix: true

- id: go
  name: Go
  aliases: [golang]
  suffixes: [go]
  sourceName: main.go
  version: go version
  compile: go build -o main {{sources}}
  # Go 1.20 and later compile the standard library too.
  compileTimeLimit: 90
  compileKind: build
  prepare:
    # Go would have to write to its record of the last trimming.
    command: |
      set -e
      export GOCACHE="$TIDEPOOL_PREPARED/cache"
      go build $(go list std | grep -xE 'bufio|cmp|container/.*|fmt|log|maps|math.*|regexp|slices|sort|strings|encoding/json')
      rm -f "$GOCACHE/trim.txt"
    # The compiler must write to its cache, so it gets one of its own with a link to each prepared file.
    beforeCompile: >-
      cache=$(mktemp -d) && trap 'rm -rf "$cache"' EXIT &&
      cp -Rs "$TIDEPOOL_PREPARED/cache/." "$cache" && export GOCACHE="$cache"
    repeatIf: [read-only file system, no space left on device]
  command: env GOMEMLIMIT=${TIDEPOOL_HEAP_MB}MiB ./main
  outOfMemory: ["runtime: out of memory"]
  judge0:
    - ids: [60, 95, 107]
      compile: go build -o main {{options}} main.go
  piston:
    - language: go
      aliases: [golang]
      versions: [1.16.2]
      needsSuffix: true
      hidesCompile: true

- id: haskell
  name: Haskell
  aliases: [hs]
  suffixes: [hs, lhs]
  sourceName: Main.hs
  # The compiler is of no use without its package database.
  version: ghc-pkg latest base >/dev/null && ghc --numeric-version
  compile: ghc -v0 -O -rtsopts -outputdir .build -o main {{sources}}
  compileTimeLimit: 60
  compileKind: build
  command: ./main +RTS -M${TIDEPOOL_HEAP_MB}m -RTS
  outOfMemory: [Heap exhausted, heap overflow]
  judge0:
    - ids: [61]
      name: Haskell (GHC {{version}})
      sourceName: main.hs
      compile: ghc -v0 -rtsopts -o main {{options}} main.hs
  piston:
    - language: haskell
      aliases: [hs]
      versions: [9.0.1]
      needsSuffix: true

- id: java
  name: Java
  suffixes: [java]
  sourceName: Main.java
  entryPoint: java
  version: javac -J-XX:+UseSerialGC -version
  compile: >-
    javac -J-Xmx${TIDEPOOL_HEAP_MB}m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -d . {{sources}}
  compileKind: build
  prepare:
    # An archive of the classes that the compiler loads for a usual program. The learner's own JVM does not get it.
    command: |
      set -e
      cat >Sample.java <<'END'
      import java.io.*;
      import java.util.*;
      public class Sample {
        enum Kind { ONE }
        static class Box<T extends Comparable<T>> { T value; }
        public static void main(String[] arguments) throws IOException {
          List<Integer> numbers = new ArrayList<>(Arrays.asList(new Scanner(System.in).nextInt(), 2));
          for (int one : numbers) numbers.stream().map(Math::abs).forEach(other -> System.out.println(one + " " + other));
          try (BufferedReader in = new BufferedReader(new InputStreamReader(System.in))) {
            switch (in.readLine()) { case "a": System.out.printf("%f", new double[] {1.5}[0] * 2L); }
          } catch (RuntimeException error) { throw error; }
        }
      }
      END
      javac -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 "-J-XX:ArchiveClassesAtExit=$TIDEPOOL_PREPARED/javac.jsa" \
        -encoding UTF-8 -d . Sample.java
      test -s "$TIDEPOOL_PREPARED/javac.jsa"
    beforeCompile: >-
      javac() { command javac "-J-XX:SharedArchiveFile=$TIDEPOOL_PREPARED/javac.jsa" '-J-Xlog:cds*=off'
      -J-XX:-UsePerfData "$@"; }
  # A small young generation lets one array take most of the heap.
  command: >-
    java -Xmx${TIDEPOOL_HEAP_MB}m -Xss${TIDEPOOL_STACK_MB}m -XX:+UseSerialGC -XX:NewRatio=8 -XX:-UsePerfData
    -Dfile.encoding=UTF-8 {{class}}
  outOfMemory: [java.lang.OutOfMemoryError]
  jobe:
    - id: java
      sourceName: prog.java
      compile: >-
        javac -J-Xmx${TIDEPOOL_HEAP_MB}m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -d .
        {{compileargs}} {{main}}
      command: java {{interpreterargs}} {{main_class}}
      defaults: {interpreterargs: "-Xrs -Xss8m -Xmx200m -XX:+UseSerialGC"}
      ignoresLimits: true
  judge0:
    - ids: [62, 91]
      name: Java (OpenJDK {{version}})
      compile: >-
        javac -J-Xmx${TIDEPOOL_HEAP_MB}m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -d .
        {{options}} Main.java
      command: java -Xmx${TIDEPOOL_HEAP_MB}m -XX:+UseSerialGC -XX:-UsePerfData Main
  piston:
    - language: java
      versions: [15.0.2]
      needsSuffix: true
      command: java -Xmx${TIDEPOOL_HEAP_MB}m -XX:+UseSerialGC -XX:-UsePerfData {{main}}

- id: javascript
  name: JavaScript
  aliases: [js, node, nodejs]
  suffixes: [js, mjs, cjs]
  sourceName: main.js
  version: node --version
  compile: node --check {{main}}
  compileKind: check
  command: >-
    node --max-old-space-size=$TIDEPOOL_HEAP_MB --max-semi-space-size=$((TIDEPOOL_MEMORY_MB / 128 + 1))
    --stack-size=$((TIDEPOOL_STACK_MB * 1024)) {{main}}
  outOfMemory: [JavaScript heap out of memory, Array buffer allocation failed]
  jobe:
    - id: nodejs
      sourceName: prog.js
      command: node {{interpreterargs}} {{main}}
      # Node.js cannot start within Jobe's usual 400.
      defaults: {interpreterargs: --use_strict, memorylimit: 2000}
  judge0:
    - ids: [63, 102]
      name: JavaScript (Node.js {{version}})
      sourceName: script.js
      command: node --max-old-space-size=$TIDEPOOL_HEAP_MB script.js
  piston:
    - language: javascript
      aliases: [js, node-js, node-javascript]
      package: node
      versions: [15.10.0, 16.3.0, 18.15.0, 20.11.1]
      command: node --max-old-space-size=$TIDEPOOL_HEAP_MB {{main}}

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
  compileKind: build
  command: >-
    java -Xmx${TIDEPOOL_HEAP_MB}m -Xss${TIDEPOOL_STACK_MB}m -XX:+UseSerialGC -XX:NewRatio=8 -XX:-UsePerfData
    -Dfile.encoding=UTF-8 -jar main.jar
  outOfMemory: [java.lang.OutOfMemoryError]
  judge0:
    - ids: [78, 111]
      compile: >-
        kotlinc -J-Xmx$((TIDEPOOL_MEMORY_MB / 2))m -J-Xms32m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1
        -include-runtime -no-reflect -d main.jar {{options}} Main.kt
  piston:
    - language: kotlin
      aliases: [kt]
      versions: [1.8.20]
      needsSuffix: true

- id: lua
  name: Lua
  suffixes: [lua]
  sourceName: main.lua
  version: command -v luac >/dev/null && lua -v
  compile: luac -p {{main}}
  compileKind: check
  command: lua {{main}}
  unbuffered: stdbuf -o0 lua {{main}}
  outOfMemory: [not enough memory]
  judge0:
    - ids: [64]
      sourceName: script.lua
      compile: luac {{options}} script.lua
      command: lua ./luac.out
  piston:
    - language: lua
      versions: [5.4.4]
      command: lua {{main}}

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
  jobe:
    - id: octave
      sourceName: prog.m
      # A script with another suffix is also there as a function file.
      command: cp {{main}} {{main}}.m && octave {{interpreterargs}} {{main}}
      defaults: {interpreterargs: --norc --no-window-system --silent -H, memorylimit: 500}
  judge0:
    - ids: [66]
      sourceName: script.m
      command: octave-cli -q --no-gui --no-history script.m
  piston:
    - language: octave
      aliases: [matlab, m]
      versions: [8.1.0]
      command: octave-cli --norc --no-history --quiet {{main}}

- id: pascal
  name: Pascal
  aliases: [fpc, freepascal]
  suffixes: [pas, pp, PAS]
  sourceName: main.pas
  version: fpc -iV
  compile: fpc -O2 -l- -v0 -ve -FE. -omain {{main}}
  compileKind: build
  command: ./main
  outOfMemory: [Runtime error 203, EOutOfMemory]
  jobe:
    - id: pascal
      sourceName: prog.pas
      # Jobe goes by stderr, and this compiler reports on stdout. Warnings fail nothing.
      compile: >-
        report=$(fpc -l- -v0 {{compileargs}} -o{{main}}.exe {{main}} 2>&1);
        [ -e {{main}}.exe ] || echo "$report" >&2
      command: ./{{main}}.exe {{interpreterargs}}
      defaults: {compileargs: -vew -Se}
  judge0:
    - ids: [67]
      name: Pascal (FPC {{version}})
      compile: fpc -l- -v0 -vew -omain {{options}} main.pas
  piston:
    - language: pascal
      aliases: [freepascal, pp, pas]
      versions: [3.2.2]
      needsSuffix: true

- id: perl
  name: Perl
  suffixes: [pl]
  sourceName: main.pl
  version: perl -e 'printf "%vd", $^V'
  compile: perl -I. -c {{main}}
  command: perl -I. {{main}}
  unbuffered: env PERLIO=:unix perl -I. {{main}}
  outOfMemory: [Out of memory]
  judge0:
    - ids: [85]
      sourceName: script.pl
      command: perl script.pl
  piston:
    - language: perl
      aliases: [pl]
      versions: [5.36.0]
      command: perl {{main}}

- id: php
  name: PHP
  suffixes: [php]
  sourceName: main.php
  version: php -r 'echo PHP_VERSION;'
  compile: php -d display_errors=stderr -d log_errors=0 -l {{main}}
  command: php -d display_errors=stderr -d log_errors=0 -d memory_limit=-1 {{main}}
  outOfMemory: ["Out of memory (allocated"]
  jobe:
    - id: php
      sourceName: prog.php
      compile: php --no-php-ini -d display_errors=0 -d log_errors=1 -l {{main}}
      command: php {{interpreterargs}} {{main}}
      defaults: {interpreterargs: --no-php-ini}
  judge0:
    - ids: [68, 98]
      sourceName: script.php
      command: php script.php
  piston:
    - language: php
      versions: [8.2.3]
      command: php {{main}}

- id: python
  name: Python
  aliases: [py, python3]
  suffixes: [py]
  sourceName: main.py
  version: python3 --version
  compile: python3 -I -m py_compile {{main}}
  compileKind: check
  command: python3 {{main}}
  unbuffered: python3 -u {{main}}
  outOfMemory: [MemoryError]
  jobe:
    - id: python3
      sourceName: prog.py
      compile: python3 -I -m py_compile {{main}}
      onlyChecks: true
      command: python3 {{interpreterargs}} {{main}}
      defaults: {interpreterargs: -BE, memorylimit: 1000}
  judge0:
    - ids: [71, 92, 100, 109, 113]
      sourceName: script.py
      command: python3 script.py
  piston:
    - language: python
      aliases: [py, py3, python3, python3.10, python3.12]
      versions: [3.9.4, 3.10.0, 3.11.0, 3.12.0]
      command: python3 {{main}}

- id: r
  name: R
  aliases: [rscript]
  suffixes: [r, R]
  sourceName: main.r
  version: Rscript --version
  compile: Rscript --default-packages=base -e 'invisible(parse(commandArgs(TRUE)))' {{main}}
  command: Rscript {{main}}
  outOfMemory: [cannot allocate vector, cannot allocate memory]
  judge0:
    - ids: [80, 99]
      sourceName: script.r
      command: Rscript script.r
  piston:
    - language: rscript
      aliases: [r]
      versions: [4.1.1]
      command: Rscript {{main}}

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
  judge0:
    - ids: [72]
      sourceName: script.rb
      command: ruby script.rb
  piston:
    - language: ruby
      aliases: [rb, ruby3]
      versions: [3.0.1]
      command: ruby {{main}}

- id: rust
  name: Rust
  aliases: [rs]
  suffixes: [rs]
  sourceName: main.rs
  version: rustc --version
  compile: rustc --edition 2021 -O --crate-name main -o main {{main}}
  compileTimeLimit: 60
  compileKind: build
  command: ./main
  outOfMemory: [memory allocation of]
  judge0:
    - ids: [73, 108]
      compile: rustc {{options}} main.rs
  piston:
    - language: rust
      aliases: [rs]
      versions: [1.68.2]

- id: sql
  name: SQL (SQLite)
  aliases: [sqlite, sqlite3]
  suffixes: [sql]
  sourceName: main.sql
  version: sqlite3 --version
  # A case's input is SQL too, and runs first. It makes the tables that the source queries.
  command: "{ cat; echo ';'; cat {{main}}; } | sqlite3 -batch -bail"
  outOfMemory: [out of memory]
  judge0:
    - ids: [82]
      name: SQL (SQLite {{version}})
      sourceName: script.sql
      command: <script.sql sqlite3 db.sqlite
  piston:
    - language: sqlite3
      aliases: [sql, sqlite]
      versions: [3.36.0]
      # The arguments follow the command, and become the rows of the table argv.
      command: >-
        query() { q="'"; { echo 'create table argv (arg text);';
        for arg; do echo "insert into argv values ('${arg//$q/$q$q}');"; done; cat {{main}}; } | sqlite3; }; query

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
  compileKind: build
  command: >-
    node --max-old-space-size=$TIDEPOOL_HEAP_MB --max-semi-space-size=$((TIDEPOOL_MEMORY_MB / 128 + 1))
    --stack-size=$((TIDEPOOL_STACK_MB * 1024)) {{stem}}.js
  outOfMemory: [JavaScript heap out of memory, Array buffer allocation failed]
  judge0:
    - ids: [74, 101]
      sourceName: script.ts
      compile: >-
        tsc --target es2022 --lib es2022 --module commonjs --moduleDetection force --esModuleInterop --skipLibCheck
        --typeRoots /usr/local/lib/node_modules/@types,/usr/lib/node_modules/@types --types node {{options}} script.ts
  piston:
    - language: typescript
      aliases: [ts, node-ts, tsc, ts5, typescript5]
      versions: [5.0.3]
      needsSuffix: true
