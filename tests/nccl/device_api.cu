/* Runs NCCL's own inline device code on what the stand-in laid out. */
#include <nccl_device.h>

/* One thread. Word 0 of each window holds its rank's number. Sums the team's into word 1, and with
 * multimem has the team's first rank store its own into everybody's word 2. Word 3 gets the number
 * of the team's last rank, found by its rank in the communicator. */
extern "C" __global__ void use_window(const ncclDevComm *devcomm, const int *words, int multimem)
{
    ncclWindow_t window = ncclFindWindow(ncclCoopThread(), *devcomm, words);
    ncclTeam team = ncclTeamLsa(*devcomm);
    int *mine = static_cast<int *>(ncclGetLocalPointer(window, 0));
    ncclLsaBarrierSession<ncclCoopCta> barrier(ncclCoopCta(), *devcomm, ncclTeamTagLsa(), 1,
                                               multimem);
    barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel);
    mine[1] = 0;
    for (int peer = 0; peer < team.nRanks; peer++)
        mine[1] += *static_cast<int *>(ncclGetLsaPointer(window, 0, peer));
    if (multimem && team.rank == 0)
        static_cast<int *>(ncclGetLsaMultimemPointer(window, 0, *devcomm))[2] = mine[0];
    int last = ncclTeamRankToWorld(*devcomm, team, team.nRanks - 1);
    mine[3] = *static_cast<int *>(ncclGetPeerPointer(window, 0, last));
    barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel);
}
