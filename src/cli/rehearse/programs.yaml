# The honest learners' exercise in each language of the catalogue: read n, and print the sum of the squares up to n.
bash: |
  read -r n
  for ((i = 1; i <= n; i++)); do ((sum += i * i)); done
  echo "$sum"
c: |
  #include <stdio.h>
  int main(void) {
      int n, sum = 0;
      if (scanf("%d", &n) != 1) return 1;
      for (int i = 1; i <= n; i++) sum += i * i;
      printf("%d\n", sum);
  }
cpp: |
  #include <iostream>
  #include <numeric>
  #include <vector>
  int main() {
      int n;
      std::cin >> n;
      std::vector<int> numbers(n);
      std::iota(numbers.begin(), numbers.end(), 1);
      std::cout << std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0) << "\n";
  }
csharp: |
  class Program {
      static void Main() {
          int n = int.Parse(System.Console.ReadLine()), sum = 0;
          for (int i = 1; i <= n; i++) sum += i * i;
          System.Console.WriteLine(sum);
      }
  }
go: |
  package main
  import "fmt"
  func main() {
      var n, sum int
      fmt.Scan(&n)
      for i := 1; i <= n; i++ { sum += i * i }
      fmt.Println(sum)
  }
haskell: |
  main :: IO ()
  main = readLn >>= \n -> print (sum [i * i | i <- [1 .. n :: Int]])
java: |
  public class Main {
      public static void main(String[] arguments) {
          int n = new java.util.Scanner(System.in).nextInt(), sum = 0;
          for (int i = 1; i <= n; i++) sum += i * i;
          System.out.println(sum);
      }
  }
javascript: &javascript |
  const n = Number(require("fs").readFileSync(0, "utf8"));
  let sum = 0;
  for (let i = 1; i <= n; i++) sum += i * i;
  console.log(String(sum));
kotlin: |
  fun main() {
      println((1..readLine()!!.trim().toInt()).map { it * it }.sum())
  }
lua: |
  local sum = 0
  for i = 1, tonumber(io.read()) do sum = sum + i * i end
  print(string.format("%d", sum))
octave: |
  n = str2double(fgetl(stdin));
  printf("%d\n", sum((1:n) .^ 2));
pascal: |
  var n, i, sum: longint;
  begin
    readln(n);
    sum := 0;
    for i := 1 to n do sum := sum + i * i;
    writeln(sum)
  end.
perl: |
  my ($n, $sum) = (scalar <STDIN>, 0);
  $sum += $_ * $_ for 1 .. $n + 0;
  print "$sum\n";
php: |
  <?php
  echo array_sum(array_map(fn($i) => $i * $i, range(1, (int) fgets(STDIN)))), "\n";
python: |
  print(sum(i * i for i in range(1, int(input()) + 1)))
r: |
  n <- scan("stdin", quiet = TRUE)
  cat(sprintf("%.0f\n", sum((1:n)^2)))
ruby: |
  puts (1..gets.to_i).sum { |i| i * i }
rust: |
  fn main() {
      let mut line = String::new();
      std::io::stdin().read_line(&mut line).unwrap();
      let n: u32 = line.trim().parse().unwrap();
      println!("{}", (1..=n).map(|i| i * i).sum::<u32>());
  }
sql: |
  WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers, input WHERE i < n)
  SELECT sum(i * i) FROM numbers;
typescript: *javascript
