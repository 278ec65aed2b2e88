# Programs for each language of the catalogue.
#
# `program` reads a line and acts on it:
#   crash   it fails
#   loop    it prints "started", and never ends
#   hog     it takes memory without end
#   else    it prints "Größe ", the line, a space and the number of its characters
# `broken` does not compile. `holdsOutputBack` marks a runtime whose buffered output is lost at a time limit.
bash:
  broken: if then fi (
  program: |
    read -r line
    case $line in
      crash) exit 3 ;;
      loop) echo started; while :; do :; done ;;
      hog) text=x; while :; do text=$text$text; done ;;
      *) echo "Größe $line ${#line}" ;;
    esac
c:
  broken: int main( {
  program: |
    #include <locale.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    char *volatile kept;
    int main(void) {
        char line[99];
        setlocale(LC_ALL, "");
        scanf("%98s", line);
        if (!strcmp(line, "crash")) *kept = 1;
        if (!strcmp(line, "loop")) for (puts("started");;) kept = 0;
        while (!strcmp(line, "hog")) memset(kept = malloc(1 << 20), 1, 1 << 20);
        printf("Größe %s %zu\n", line, mbstowcs(NULL, line, 0));
    }
cpp:
  broken: int main( {
  program: |
    #include <clocale>
    #include <iostream>
    #include <vector>
    int main() {
        std::setlocale(LC_ALL, "");
        std::string line;
        std::cin >> line;
        std::vector<std::string> kept;
        if (line == "crash") kept.at(1);
        if (line == "loop") for (volatile bool on = bool(std::cout << "started\n"); on;) {}
        while (line == "hog") kept.emplace_back(1 << 20, 'x');
        std::cout << "Größe " << line << " " << std::mbstowcs(nullptr, line.c_str(), 0) << "\n";
    }
csharp:
  broken: class {
  program: |
    using System;
    using System.Collections.Generic;
    class Program {
        static void Main() {
            var line = Console.ReadLine();
            var kept = new List<string>();
            if (line == "crash") throw new Exception();
            if (line == "loop") for (Console.WriteLine("started");;) {}
            while (line == "hog") kept.Add(new string('x', 1 << 20));
            Console.WriteLine($"Größe {line} {line.Length}");
        }
    }
go:
  broken: package main func
  program: |
    package main
    import ("fmt"; "strings")
    func main() {
        var line string
        var kept []string
        fmt.Scan(&line)
        if line == "crash" { panic(line) }
        if line == "loop" { fmt.Println("started"); for {} }
        for line == "hog" { kept = append(kept, strings.Repeat("x", 1 << 20)) }
        fmt.Println("Größe", line, len([]rune(line)))
    }
haskell:
  broken: main = 1 +
  holdsOutputBack: true
  program: |
    main = getLine >>= \line -> case line of
      "crash" -> error line
      "loop" -> putStrLn "started" >> print (until (< 0) (+ 1) (toInteger (length line)))
      "hog" -> print (head (reverse [toInteger (length line) ..]))
      _ -> putStrLn ("Größe " ++ line ++ " " ++ show (length line))
java:
  broken: class {
  program: |
    import java.util.*;
    public class Main {
        public static void main(String[] arguments) {
            String line = new Scanner(System.in).nextLine();
            List<long[]> kept = new ArrayList<>();
            if (line.equals("crash")) kept.get(1);
            if (line.equals("loop")) for (System.out.println("started");;) {}
            while (line.equals("hog")) kept.add(new long[1 << 17]);
            System.out.println("Größe " + line + " " + line.length());
        }
    }
javascript:
  broken: function (
  program: |
    const line = require("fs").readFileSync(0, "utf8").trim();
    const kept = [];
    if (line === "crash") throw new Error(line);
    if (line === "loop") for (console.log("started"); ; );
    while (line === "hog") kept.push(new Array(1 << 17).fill(1));
    console.log("Größe", line, line.length);
kotlin:
  broken: fun main( {
  program: |
    fun main() {
        val line = readln()
        val kept = ArrayList<LongArray>()
        if (line == "crash") error(line)
        if (line == "loop") { println("started"); while (true) {} }
        while (line == "hog") kept.add(LongArray(1 shl 17))
        println("Größe $line ${line.length}")
    }
lua:
  broken: if then
  program: |
    local line, kept = io.read(), {}
    if line == "crash" then error(line) end
    if line == "loop" then io.write("started\n") while true do end end
    while line == "hog" do kept[#kept + 1] = string.rep("x", 1 << 20) end
    print("Größe " .. line .. " " .. utf8.len(line))
octave:
  broken: x = (1 + ;
  program: |
    line = fgetl(stdin);
    kept = {};
    if strcmp(line, "crash") error(line); end
    if strcmp(line, "loop") disp("started"); while true, end, end
    while strcmp(line, "hog") kept{end + 1} = ones(1000); end
    printf("Größe %s %d\n", line, max(unicode_idx(line)));
pascal:
  broken: begin x := end.
  holdsOutputBack: true
  program: |
    var line: ansistring; kept: pointer;
    begin
      readln(line);
      if line = 'crash' then runerror(200);
      if line = 'loop' then begin writeln('started'); while true do end;
      while line = 'hog' do begin getmem(kept, 1048576); fillchar(kept^, 1048576, 1) end;
      writeln('Größe ', line, ' ', length(utf8decode(line)))
    end.
perl:
  broken: if (
  program: |
    use utf8;
    use open qw(:std :locale);
    chomp(my $line = <STDIN>);
    my @kept;
    die $line if $line eq "crash";
    if ($line eq "loop") { binmode STDOUT; print "started\n"; 1 while 1 }
    push @kept, "x" x (1 << 20) . @kept while $line eq "hog";
    print "Größe $line ", length $line, "\n";
php:
  broken: <?php if (
  program: |
    <?php
    $line = trim(fgets(STDIN));
    if ($line == "crash") throw new Exception($line);
    if ($line == "loop") for (print "started\n";;);
    while ($line == "hog") $kept[] = str_repeat("x", 1 << 20);
    echo "Größe $line ", mb_strlen($line), "\n";
python:
  broken: def (
  program: |
    line, kept = input(), []
    assert line != "crash"
    if line == "loop":
        print("started")
        while True: pass
    while line == "hog": kept.append([1] * 100_000)
    print("Größe", line, len(line))
r:
  broken: x <- (1 +)
  program: |
    line <- readLines("stdin", n = 1)
    kept <- list()
    if (line == "crash") stop(line)
    if (line == "loop") { cat("started\n"); repeat {} }
    while (line == "hog") kept[[length(kept) + 1]] <- rep(1, 1e6)
    cat("Größe", line, nchar(line), "\n")
ruby:
  broken: def (
  program: |
    line, kept = gets.chomp, []
    raise line if line == "crash"
    (puts "started"; loop {}) if line == "loop"
    kept << "x" * (1 << 20) while line == "hog"
    puts "Größe #{line} #{line.length}"
rust:
  broken: fn main( {
  program: |
    fn main() {
        let line = std::io::stdin().lines().next().unwrap().unwrap();
        let mut kept = Vec::new();
        assert_ne!(line, "crash");
        if line == "loop" { println!("started"); loop {} }
        while line == "hog" { kept.push(line.repeat(1 << 18)); }
        println!("Größe {} {}", line, line.chars().count() + kept.len());
    }
# The test hands the line to SQL as the table `input`. SQL has no compile step, so `broken` fails when it runs.
sql:
  broken: SELEKT 1;
  program: |
    SELECT json(line) FROM input WHERE line = 'crash';
    SELECT 'started' FROM input WHERE line = 'loop';
    WITH RECURSIVE endless(n) AS (SELECT 1 FROM input WHERE line = 'loop' UNION ALL SELECT n FROM endless)
    SELECT n FROM endless WHERE n = 0;
    CREATE TABLE kept AS
    WITH RECURSIVE endless(n) AS (SELECT 1 FROM input WHERE line = 'hog' UNION ALL SELECT n FROM endless)
    SELECT zeroblob(1000000) FROM endless;
    SELECT 'Größe ' || line || ' ' || length(line) FROM input;
typescript:
  broken: 'const count: number = "one";'
  program: |
    import * as fs from "fs";
    const line: string = fs.readFileSync(0, "utf8").trim();
    const kept: number[][] = [];
    if (line === "crash") throw new Error(line);
    if (line === "loop") for (console.log("started"); ; );
    while (line === "hog") kept.push(new Array(1 << 17).fill(1));
    console.log("Größe", line, line.length);
