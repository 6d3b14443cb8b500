// Usage: integers INPUT OUTPUT
//
// INPUT has a vector for each rank. Rank 0 writes the result of MPI_Allreduce for each integer
// type and each operator.
#include <mpi.h>
#include <stdio.h>

enum { size = 8 * 1009 };

int main(int argc, char **argv) {
	MPI_Datatype types[] = {MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};
	MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
	static long in[size / 8], result[size / 8];
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	FILE *input = fopen(argv[1], "rb"), *output = fopen(rank == 0 ? argv[2] : "/dev/null", "wb");
	if (!input || !output || fseek(input, rank * size, SEEK_SET) || fread(in, size, 1, input) != 1)
		MPI_Abort(MPI_COMM_WORLD, 1);
	for (int t = 0; t < 8; t++) {
		for (int o = 0; o < 4; o++) {
			MPI_Allreduce(in, result, size >> t % 4, types[t], ops[o], MPI_COMM_WORLD);
			fwrite(result, size, 1, output);
		}
	}
	return fclose(output) || MPI_Finalize();
}
