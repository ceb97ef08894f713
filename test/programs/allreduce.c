// Sums vectors over all ranks, at sizes that take UCX's eager and rendezvous paths, and checks every element.
#include <mpi.h>
#include <stdio.h>

enum { MOST = 1 << 18 };
static long mine[MOST], sums[MOST];

int main(int argc, char** argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int count = 1; count <= MOST; count *= 8) {
    for (long i = 0; i < count; i++) mine[i] = (rank + 1) * (i + count);
    MPI_Allreduce(mine, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (long i = 0; i < count; i++)
      if (sums[i] != ranks * (ranks + 1) / 2 * (i + count)) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  printf("rank %d of %d has the right sums\n", rank, ranks);
  return MPI_Finalize();
}
