/** What the playground starts with, by the language's id. Commands and file names come from the server. */
export const SAMPLES: Partial<Record<string, string>> = {
  bash: `echo "I am $(whoami), in $(pwd)"
uname -sm
ls -l
`,
  c: `#include <stdio.h>

int main(void) {
    int a, b;
    printf("Two numbers: ");
    if (scanf("%d %d", &a, &b) != 2) return 1;
    printf("Their sum is %d\\n", a + b);
}
`,
  cpp: `#include <iostream>

int main() {
    std::string name;
    std::cout << "What is your name? ";
    std::getline(std::cin, name);
    std::cout << "Hello, " << name << "!\\n";
}
`,
  csharp: `class Program {
    static void Main() => System.Console.WriteLine("Hello!");
}
`,
  go: `package main

import "fmt"

func main() {
    fmt.Println("Hello!")
}
`,
  haskell: `main = putStrLn "Hello!"
`,
  java: `public class Main {
    public static void main(String[] args) {
        System.out.print("What is your name? ");
        String name = new java.util.Scanner(System.in).nextLine();
        System.out.println("Hello, " + name + "!");
    }
}
`,
  javascript: `const { createInterface } = require("node:readline");
const terminal = createInterface(process.stdin, process.stdout);

terminal.question("What is your name? ", (name) => {
    console.log("Hello,", name);
    terminal.close();
});
`,
  kotlin: `fun main() = println("Hello!")
`,
  lua: `print("Hello!")
`,
  octave: `disp("Hello!")
`,
  pascal: `begin
    writeln('Hello!')
end.
`,
  perl: `print "Hello!", $/;
`,
  php: `<?php
echo "Hello!", PHP_EOL;
`,
  python: `import time

name = input("What is your name? ")
print(f"Hello, {name}! The tide is coming in:")

for level in range(1, 9):
    print("\\033[36m" + "~" * level * 4 + "\\033[0m")
    time.sleep(0.1)
`,
  r: `writeLines("Hello!")
`,
  ruby: `puts "Hello!"
`,
  rust: `fn main() {
    println!("Hello!");
}
`,
  sql: `-- What you type runs first. Ctrl+D ends it.
SELECT 'Hello!';
`,
  typescript: `const greeting: string = "Hello!";
console.log(greeting);
`,
};
