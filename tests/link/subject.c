/* The program that the tests of graded steps run: `subject ACTION [NUMBER]`. Sizes are in MiB. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <mqueue.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(int succeeded, const char *what) {
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}

/* Uses 1 KiB of stack for each level. */
static int recurse(long levels) {
    volatile char frame[1000];
    frame[0] = 1;
    return levels == 0 ? 0 : recurse(levels - 1) + frame[0];
}

static void touch(size_t megabytes, int sharing) {
    char *memory = mmap(NULL, megabytes << 20, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    check(memory != MAP_FAILED, "mmap");
    memset(memory, 1, megabytes << 20);
}

/* Reads every page of stdin through a mapping. */
static void map_input(void) {
    struct stat input;
    check(fstat(0, &input) == 0, "fstat");
    volatile char *bytes = mmap(NULL, input.st_size, PROT_READ, MAP_SHARED, 0, 0);
    check(bytes != MAP_FAILED, "mmap");
    for (off_t at = 0; at < input.st_size; at += 4096) bytes[at];
}

/* Changes a file's first byte through a mapping, which leaves no trace in its size. */
static void scribble(const char *path) {
    char *bytes = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    check(bytes != MAP_FAILED, "mmap");
    bytes[0] = '!';
}

/* Accepts a connection of its own and closes it first, which leaves the port in TIME_WAIT. */
static void serve(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0, "bind");
    check(connect(client, (struct sockaddr *)&address, sizeof address) == 0, "connect");
    close(accept(listener, NULL, NULL));
    char byte;
    check(read(client, &byte, 1) == 0, "read");
    close(client);
}

/* Spins in four processes on one core. */
static void crowd(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    check(sched_setaffinity(0, sizeof one, &one) == 0 && fork() >= 0 && fork() >= 0, "fork");
    for (;;) {}
}

int main(int count, char **words) {
    const char *action = words[1];
    long number = count > 2 ? atol(words[2]) : 0;
    if (!strcmp(action, "recurse")) {
        recurse(number << 10);
    } else if (!strcmp(action, "touch")) {
        touch(number, MAP_PRIVATE);
    } else if (!strcmp(action, "keep")) {
        /* Long enough for a sample to see all of it. */
        touch(number, MAP_PRIVATE);
        usleep(300000);
    } else if (!strcmp(action, "hold")) {
        touch(number, MAP_PRIVATE);
        pause();
    } else if (!strcmp(action, "share")) {
        touch(number, MAP_SHARED);
        usleep(300000);
    } else if (!strcmp(action, "fork")) {
        touch(number, MAP_PRIVATE);
        if (fork() == 0) return usleep(300000);
        wait(NULL);
    } else if (!strcmp(action, "map")) {
        map_input();
        if (count > 2) usleep(100000);
    } else if (!strcmp(action, "hide")) {
        /* Memory that no process maps, so that only a cgroup sees it. */
        check(posix_fallocate(memfd_create("hidden", 0), 0, number << 20) == 0, "fallocate");
    } else if (!strcmp(action, "scribble")) {
        scribble(words[2]);
    } else if (!strcmp(action, "serve")) {
        serve(number);
    } else if (!strcmp(action, "queue")) {
        check(mq_open("/queue", O_CREAT | O_EXCL | O_RDWR, 0600, NULL) >= 0, "mq_open");
    } else if (!strcmp(action, "crowd")) {
        crowd();
    } else if (!strcmp(action, "crash")) {
        raise(SIGSEGV);
    } else {
        return 2;
    }
    puts("done");
}
