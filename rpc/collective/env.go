package collective

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// defaultPort is that of torchrun. A port that nobody has named is one from firstSpare up to that.
const firstSpare, defaultPort = 20000, 29500

// sparePort is never n itself, nor one that Linux gives to a socket unasked.
func sparePort(n uint32) int { return firstSpare + int(n%(defaultPort-firstSpare)) }

// ErrNoLauncher is wrapped when [JoinEnv] finds the variables of none.
var ErrNoLauncher = errors.New("this process has no rank; start it with mpirun, srun or torchrun, or set RANK and WORLD_SIZE")

// A launcher is the variables that one sets for each process.
type launcher struct {
	rank string
	// Of each of these, the first that is set counts. local has the number of ranks on this host.
	size, local []string
	// job tells one job from another.
	job []string
}

// launchers are in the order in which they nest: torchrun may run under mpirun, and that under Slurm.
var launchers = []launcher{
	{"RANK", []string{"WORLD_SIZE"}, []string{"LOCAL_WORLD_SIZE"}, []string{"TORCHELASTIC_RUN_ID"}},
	{"OMPI_COMM_WORLD_RANK", []string{"OMPI_COMM_WORLD_SIZE"}, []string{"OMPI_COMM_WORLD_LOCAL_SIZE"}, []string{"OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE"}},
	{"PMI_RANK", []string{"PMI_SIZE"}, []string{"MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}, []string{"PMI_JOBID"}}, // MPICH, or srun --mpi=pmi2
	{"SLURM_PROCID", []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, []string{"SLURM_STEP_TASKS_PER_NODE"}, []string{"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"}},
}

// JoinEnv is [Join] for a process that mpirun, Slurm's srun or torchrun has started. Rank 0 listens
// on the target in $VERBATIM_ROOT, or else on $MASTER_ADDR and $MASTER_PORT. A job on one host
// needs none of them. The other ranks listen on any free port, and are reached as rank 0 is.
//
// It admits whoever has the launcher's name for the job. Unless that is hard to guess, as Open
// MPI's is, give the ranks a [Secret] or [TLS].
func JoinEnv(ctx context.Context, opts ...Option) (*Comm, error) {
	cfg := configure(opts)
	place, err := readEnv(func(name string) string { return strings.TrimSpace(os.Getenv(name)) })
	if err != nil {
		cfg.closeListener()
		return nil, fmt.Errorf("collective: %w", err)
	}
	return place.join(ctx, cfg)
}

// A place is what a launcher says of a process.
type place struct {
	rank, size int
	root, job  string
}

func (p place) join(ctx context.Context, cfg *config) (*Comm, error) {
	cfg.secret += "\n" + p.job // one user's jobs may well share a secret
	return join(ctx, cfg, p.rank, p.size, []string{p.root})
}

func readEnv(get func(string) string) (p place, err error) {
	isSet := func(name string) bool { return get(name) != "" }
	i := slices.IndexFunc(launchers, func(l launcher) bool { return isSet(l.rank) && slices.ContainsFunc(l.size, isSet) })
	if i < 0 {
		return p, ErrNoLauncher
	}
	number := func(name string) int {
		n, parseErr := strconv.Atoi(get(name))
		if parseErr != nil {
			err = fmt.Errorf("%s must be a number, not %q", name, get(name))
		}
		return n
	}
	l := launchers[i]
	p.rank, p.size, p.root = number(l.rank), number(l.size[slices.IndexFunc(l.size, isSet)]), get("VERBATIM_ROOT")
	for _, name := range l.job {
		p.job += get(name) + "\n"
	}
	if p.root != "" || err != nil {
		return p, err
	}
	host, port := strings.Trim(get("MASTER_ADDR"), "[]"), defaultPort
	if isSet("MASTER_PORT") {
		port = number("MASTER_PORT")
	}
	if strings.EqualFold(get("TORCHELASTIC_USE_AGENT_STORE"), "true") {
		port = sparePort(uint32(port)) // torchrun itself listens there, and a second one usually on the next
	}
	local := slices.IndexFunc(l.local, isSet)
	switch {
	case p.size == 1:
		host, port = "127.0.0.1", 0
	case host == "" && local >= 0 && get(l.local[local]) == strconv.Itoa(p.size):
		host = "127.0.0.1"
		if !isSet("MASTER_PORT") { // so that several jobs can share the host
			port = sparePort(crc32.ChecksumIEEE([]byte(p.job)))
		}
	case host == "":
		return p, errors.New("the ranks cannot find rank 0; set MASTER_ADDR to its host, or VERBATIM_ROOT to its host:port")
	}
	p.root = net.JoinHostPort(host, strconv.Itoa(port))
	return p, err
}
