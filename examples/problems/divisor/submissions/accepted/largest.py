number = int(input())
print(max(d for d in range(2, number) if number % d == 0))
