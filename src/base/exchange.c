#include "base/exchange.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"

/* A message travels in pieces that fit on the stack: the failure may be a lack of memory. */
enum { PIECE_BYTES = 128 };

static nunacoll_result_t fetch_message(const struct nuna_exchange *exchange, int source,
                                       const char *mine, char *theirs)
{
    char pieces[NUNACOLL_MAX_RANKS][PIECE_BYTES];
    for (size_t at = 0; at < NUNA_MESSAGE_BYTES; at += PIECE_BYTES) {
        NUNA_TRY(exchange->all_gather(exchange->context, mine + at, pieces, PIECE_BYTES));
        memcpy(theirs + at, pieces[source], PIECE_BYTES);
        if (memchr(pieces[source], '\0', PIECE_BYTES))
            break;
    }
    theirs[NUNA_MESSAGE_BYTES - 1] = '\0';
    return NUNACOLL_SUCCESS;
}

/* Returns the channel's own status, and sets *verdict to the ranks'. */
static nunacoll_result_t find_failure(const struct nuna_exchange *exchange, int32_t status,
                                      const char *message, nunacoll_result_t *verdict)
{
    int32_t statuses[NUNACOLL_MAX_RANKS];
    NUNA_TRY(exchange->all_gather(exchange->context, &status, statuses, sizeof status));
    for (int rank = 0; rank < exchange->nranks; rank++) {
        if (statuses[rank] == NUNACOLL_SUCCESS)
            continue;
        char theirs[NUNA_MESSAGE_BYTES];
        NUNA_TRY(fetch_message(exchange, rank, message, theirs));
        bool names_a_rank = strncmp(theirs, "rank ", 5) == 0;
        *verdict = names_a_rank ? nuna_fail(statuses[rank], "%s", theirs)
                                : nuna_fail(statuses[rank], "rank %d: %s", rank, theirs);
        break;
    }
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nuna_exchange_agree(const struct nuna_exchange *exchange,
                                      nunacoll_result_t status)
{
    char message[NUNA_MESSAGE_BYTES] = "";
    if (status != NUNACOLL_SUCCESS)
        snprintf(message, sizeof message, "%s", nuna_last_message());

    nunacoll_result_t verdict = NUNACOLL_SUCCESS;
    nunacoll_result_t channel = find_failure(exchange, status, message, &verdict);
    if (channel == NUNACOLL_SUCCESS)
        return verdict;
    return status == NUNACOLL_SUCCESS ? channel : nuna_fail(status, "%s", message);
}
