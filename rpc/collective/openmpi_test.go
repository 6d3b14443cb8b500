package collective

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func allReduceAs[T Number](ctx context.Context, c *Comm, in []byte, op Op, a Algorithm) ([]byte, error) {
	v := make([]T, len(in)/typeOf[T]().Size())
	copy(reduce.Bytes(v), in)
	return reduce.Bytes(v), AllReduce(ctx, c, v, op, a)
}

func TestIntegerResultsEqualOpenMPIs(t *testing.T) {
	const ranks, size = 5, 8 * 1009
	mpicc, mpirun := testutil.Program(t, "mpicc", "libopenmpi-dev"), testutil.Program(t, "mpirun", "openmpi-bin")
	folder := t.TempDir()
	program, input, output := filepath.Join(folder, "integers"), filepath.Join(folder, "input"), filepath.Join(folder, "output")
	t.Setenv("TMPDIR", folder) // two mpiruns that share one can remove each other's folders
	vectors := make([]byte, ranks*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(vectors)
	if err := os.WriteFile(input, vectors, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, command := range [][]string{
		{mpicc, "-o", program, "testdata/integers.c"},
		// With its AVX operators, Open MPI 4.1 does not wrap a sum of 8 or 16 bits that overflows.
		{
			mpirun, "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "op", "^avx",
			"-n", fmt.Sprint(ranks), program, input, output,
		},
	} {
		if out, err := exec.CommandContext(patient(t), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	theirs := must(os.ReadFile(output))
	startJob(t, ranks, "ADDRESS").do(t, func(c *Comm) error {
		for typ, run := range []func(context.Context, *Comm, []byte, Op, Algorithm) ([]byte, error){
			allReduceAs[int8], allReduceAs[int16], allReduceAs[int32], allReduceAs[int64],
			allReduceAs[uint8], allReduceAs[uint16], allReduceAs[uint32], allReduceAs[uint64],
		} {
			for op := range Max + 1 {
				for a := Doubling; a <= Rail; a++ {
					ours, err := run(patient(t), c, vectors[c.Rank()*size:][:size], op, a)
					if err != nil {
						return err
					}
					if !bytes.Equal(ours, theirs[(4*typ+int(op))*size:][:size]) && c.Rank() == int(a) {
						t.Errorf("the %v of %v by %v differs", op, reduce.Type(typ), a)
					}
				}
			}
		}
		return nil
	})
}
