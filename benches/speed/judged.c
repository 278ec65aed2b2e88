/* A solution that doubles numbers, its checker and its interactor. The first argument says which. */

#include <stdio.h>
#include <string.h>

enum { ACCEPTED = 42, REJECTED = 43 };

static long number_in(const char *path) {
    long number;
    FILE *file = fopen(path, "r");
    return file && fscanf(file, "%ld", &number) == 1 ? number : -1;
}

int main(int count, char **words) {
    long number;
    if (count > 3 && !strcmp(words[1], "checker")) {
        int is_right = scanf("%ld", &number) == 1 && number == number_in(words[3]);
        return is_right && number == 2 * number_in(words[2]) ? ACCEPTED : REJECTED;
    }
    if (count > 3 && !strcmp(words[1], "interactor")) {
        for (long left = number_in(words[2]); left > 0; left--) {
            printf("%ld\n", left);
            fflush(stdout);
            if (scanf("%ld", &number) != 1 || number != 2 * left) return REJECTED;
        }
        return ACCEPTED;
    }
    while (scanf("%ld", &number) == 1) {
        printf("%ld\n", 2 * number);
        fflush(stdout);
    }
    return 0;
}
