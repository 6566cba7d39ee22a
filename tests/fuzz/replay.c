/* Stands in for libFuzzer's main: gives a target each file of the folders named. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static void replay(int folder, const char *name)
{
    struct stat status;
    int fd = openat(folder, name, O_RDONLY);
    FUZZ_CHECK(fd >= 0 && fstat(fd, &status) == 0);
    uint8_t *data = malloc(status.st_size ? status.st_size : 1);
    FUZZ_CHECK(data && read(fd, data, status.st_size) == status.st_size);
    close(fd);
    fprintf(stderr, "%s\n", name);
    LLVMFuzzerTestOneInput(data, status.st_size);
    free(data);
}

int main(int argc, char **argv)
{
    int count = 0;
    for (int i = 1; i < argc; i++) {
        DIR *folder = opendir(argv[i]);
        FUZZ_CHECK(folder);
        for (const struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_name[0] == '.')
                continue;
            replay(dirfd(folder), entry->d_name);
            count++;
        }
        closedir(folder);
    }
    FUZZ_CHECK(count > 0);
    return 0;
}
