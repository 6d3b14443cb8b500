package collective

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func parseEnvironment(variables string) environment {
	values := map[string]string{}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func TestLaunchersVariables(t *testing.T) {
	for variables, want := range map[string]any{
		"RANK=2 WORLD_SIZE=8 MASTER_ADDR=n1 MASTER_PORT=99 SLURM_PROCID=0 SLURM_NTASKS=2":               place{rank: 2, size: 8, root: "n1:99"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=::1 MASTER_PORT=9 TORCHELASTIC_USE_AGENT_STORE=True":           place{rank: 0, size: 2, root: "[::1]:20009"},
		"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 MASTER_PORT=29500":  place{rank: 3, size: 4, root: "127.0.0.1:29500"},
		"PMI_RANK=1 PMI_SIZE=2 VERBATIM_ROOT=rc://n1:7 MASTER_ADDR=n2":                                  place{rank: 1, size: 2, root: "rc://n1:7"},
		"SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 MASTER_ADDR=n1":                           place{rank: 1, size: 2, root: "n1:29500"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE=True":        place{rank: 0, size: 2, root: "n1:21000"},
		"PMI_RANK=1 PMI_SIZE=2 SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_TASKS_PER_NODE=2 MASTER_PORT=9": place{rank: 1, size: 2, root: "127.0.0.1:9"},
		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1 SLURM_STEP_TASKS_PER_NODE=2":                           "set MASTER_ADDR",
		"RANK=0 WORLD_SIZE=1 MASTER_ADDR=n1":                                                            place{size: 1, root: "127.0.0.1:0"},
		"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2":                    "set MASTER_ADDR",
		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2":                                                       "set MASTER_PORT",
		"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=7 ENVIRONMENT=BATCH":                                "put srun before",
		"SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH MASTER_ADDR=n1":                                "put srun before",
		"SLURM_PROCID=0 SLURM_NTASKS=1 ENVIRONMENT=BATCH":                                               place{size: 1, root: "127.0.0.1:0"},
		"SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH SLURM_STEP_ID=0 MASTER_ADDR=n1":                place{size: 4, root: "n1:29500"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n1 SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH":            place{size: 2, root: "n1:29500"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=http":                                           "MASTER_PORT must be a number",
		"RANK=one WORLD_SIZE=2":                 "RANK must be a number",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n1:99": "put the port in MASTER_PORT",
		"RANK=1":                                "only one of RANK and WORLD_SIZE",
		"WORLD_SIZE=2":                          "only one of RANK and WORLD_SIZE",
		"":                                      "start it with mpirun",
	} {
		got, err := parseEnvironment(variables).place()
		got.job = ""
		if word, fails := want.(string); fails && (err == nil || !strings.Contains(err.Error(), word)) || !fails && (err != nil || got != want) {
			t.Errorf("%s gives %+v and %v, not %v", variables, got, err, want)
		}
	}
}

func TestOnlyTheSameJobWithTheSameSecretCanTakeARank(t *testing.T) {
	t.Setenv("VERBATIM_SECRET", "ours")
	listeners, targets := listen(1, "ADDRESS")
	start := func(variables string, opts ...Option) (*Comm, error) {
		return must(parseEnvironment("SLURM_NTASKS=2 VERBATIM_ROOT="+targets[0]+" "+variables).place()).join(patient(t), configure(opts))
	}
	j, joined := make(job, 2), make(chan error)
	defer j.close()
	go func() {
		var err error
		j[0], err = start("SLURM_PROCID=0 SLURM_JOB_ID=7", Listener(listeners[0]))
		joined <- err
	}()
	_, err := start("SLURM_PROCID=1 SLURM_JOB_ID=8")
	blamed(t, err, ErrLost, 0, errStranger.Error())
	_, err = start("SLURM_PROCID=1 SLURM_JOB_ID=7", Secret("theirs"))
	blamed(t, err, ErrLost, 0, errStranger.Error())
	j[1], err = start("SLURM_PROCID=1 SLURM_JOB_ID=7")
	if err := errors.Join(err, <-joined); err != nil {
		t.Fatal(err)
	}
}

func TestEachJobOfMPICHHasANameOfItsOwn(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it has one only on Linux")
	}
	mpiexec := testutil.Program(t, "mpiexec.hydra", "mpich")
	var places []string
	for range 2 {
		// The shell stands between the launcher and the rank, and keeps the job until the test ends.
		cmd := exec.Command(mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "2",
			"sh", "-c", `"$0" print-place && { test $PMI_RANK = 1 || cat; }`, os.Args[0])
		cmd.Stderr = t.Output()
		in, out := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
		for range 2 {
			out.Scan()
			places = append(places, out.Text())
		}
	}
	if places[0] != places[1] || places[2] != places[3] || places[0] == places[2] {
		t.Errorf("the ranks of two jobs have the places %q", places)
	}
}
