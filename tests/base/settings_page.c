/* settings-page FILE: prints FILE with the table at its end made afresh from the library's. */
#include <string.h>

#include "base/settings.h"

int main(int argc, char **argv)
{
    FILE *page = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!page) {
        fputs("usage: settings-page FILE\n", stderr);
        return 2;
    }
    static const char table_start[] = "| Variable |";
    char line[1024];
    while (fgets(line, sizeof line, page) && strncmp(line, table_start, strlen(table_start)) != 0)
        fputs(line, stdout);
    fclose(page);
    nuna_settings_print_reference(stdout);
    return 0;
}
