// Runs an arm64 Ruby under qemu-user, in that Ruby's place, so that starting one needs no binfmt_misc.
// It is linked statically, because LD_PRELOAD may name arm64 libraries. ROOT is where the packages were unpacked.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **given) {
    char *words[count + 16], **next = words;
    *next++ = "qemu-aarch64";
    *next++ = "-L";
    *next++ = ROOT;
    if (getenv("LD_PRELOAD")) {
        *next++ = "-E";
        if (asprintf(next++, "LD_PRELOAD=%s", getenv("LD_PRELOAD")) < 0) return 127;
        unsetenv("LD_PRELOAD");
    }
    *next++ = ROOT "/usr/bin/ruby.arm64";
    // RbConfig takes its paths from where it was found.
    *next++ = "-I" RBCONFIG_FOLDER;
    for (int i = 1; i <= count; i++) *next++ = given[i];
    execvp(words[0], words);
    perror(words[0]);
    return 127;
}
