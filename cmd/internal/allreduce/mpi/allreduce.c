// Usage: allreduce BYTES SECONDS
//
// Measures MPI_Allreduce with the same steps as ../rank.go, and prints the count of
// operations, and their median and 99th percentile in microseconds.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { max_count = 4 << 20 };

static int ascending(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void require(int ok, const char *complaint) {
	if (!ok) {
		fprintf(stderr, "%s\n", complaint);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

int main(int argc, char **argv) {
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	int length = atoll(argv[1]) / sizeof(float), count = 1;
	double duration = atof(argv[2]), *times = malloc(max_count * sizeof *times);
	float *data = aligned_alloc(4096, (length * sizeof *data | 4095) + 1);
	require(times && data, "out of memory");

	for (int i = 0; i < length; i++)
		data[i] = i % 1000 + rank;
	MPI_Allreduce(MPI_IN_PLACE, data, length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < length; i++)
		require(data[i] == i % 1000 * ranks + ranks * (ranks - 1) / 2, "the sum is wrong");
	memset(data, 0, length * sizeof *data);

	for (int last = 0;;) {
		double start = MPI_Wtime(), previous = start;
		for (int i = 0; i < count; i++) {
			MPI_Allreduce(MPI_IN_PLACE, data, length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
			double now = MPI_Wtime();
			times[i] = now - previous;
			previous = now;
		}
		if (last)
			break;
		double took = previous - start;
		MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		last = took >= duration / 8 || count >= max_count;
		double next = last ? count * duration / took + 1 : 2.0 * count;
		count = next < max_count ? next : max_count;
	}
	qsort(times, count, sizeof *times, ascending);
	double slowest[] = {times[count / 2] * 1e6, times[count * 99L / 100] * 1e6};
	MPI_Allreduce(MPI_IN_PLACE, slowest, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d %f %f\n", count, slowest[0], slowest[1]);
	return MPI_Finalize();
}
