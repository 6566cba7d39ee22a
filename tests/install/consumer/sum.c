/* A user's program, valid as C and as C++. */
#include <nunacoll.h>
#include <stdio.h>

int main(void)
{
    nunacoll_comm_t comms[2];
    nunacoll_config_t config = NUNACOLL_CONFIG_INIT;
    config.backend = NUNACOLL_BACKEND_HOST;
    int values[2] = {20, 22};
    if (nunacoll_comm_init_all(comms, 2, NULL, &config) != NUNACOLL_SUCCESS) {
        puts(nunacoll_last_error(NULL));
        return 1;
    }
    nunacoll_group_start();
    for (int i = 0; i < 2; i++)
        nunacoll_all_reduce(&values[i], &values[i], 1, NUNACOLL_INT32, NUNACOLL_SUM, comms[i],
                            NULL);
    nunacoll_group_end();
    printf("sums %d %d\n", values[0], values[1]);
    return nunacoll_comm_destroy(comms[0]) || nunacoll_comm_destroy(comms[1]);
}
