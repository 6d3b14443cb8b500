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

// ErrNoLauncher is wrapped by the error of [JoinEnv] in a process that no launcher has started.
var ErrNoLauncher = errors.New("this process has no rank; start it with mpirun, srun or torchrun, or set RANK and WORLD_SIZE")

// JoinEnv is [Join] for a process that mpirun, Slurm's srun or torchrun has started. It takes the
// rank and the number of ranks from the launcher's variables.
//
// Rank 0 listens on the target in $VERBATIM_ROOT, or else on $MASTER_ADDR and $MASTER_PORT, which
// is 29500 by default. Where torchrun has that port itself, rank 0 takes 20000 plus the port's
// remainder by 9500. A job on one host needs none of these variables. The other ranks listen on any
// free port, and are reached by the same transport as rank 0.
//
// Ranks recognise each other by the launcher's name for the job, which keeps jobs from mixing by
// accident. To keep out someone who knows that name, give them a [Secret] or [TLS].
func JoinEnv(ctx context.Context, opts ...Option) (*Comm, error) {
	cfg := configure(opts)
	p, err := environment(os.Getenv).place()
	if err != nil {
		return nil, cfg.reject(err)
	}
	return p.join(ctx, cfg)
}

// A place is what a launcher says of a process.
type place struct {
	rank, size int
	// root is the target of rank 0.
	root string
	// job tells this job from others, and is empty if nothing does.
	job string
}

func (p place) join(ctx context.Context, cfg *config) (*Comm, error) {
	cfg.secret += "\n" + p.job
	return join(ctx, cfg, p.rank, p.size, []string{p.root})
}

// A launcher is the variables that one sets for each process.
type launcher struct {
	rank string
	// Of each of these, the first that is set counts. local has the number of ranks on this host.
	size, local []string
	// job has those that together name the job.
	job []string
}

const (
	pmiRank   = "PMI_RANK"
	slurmRank = "SLURM_PROCID"
)

// launchers are in the order in which they nest: torchrun may run under mpirun, and that under Slurm.
var launchers = []launcher{
	{rank: "RANK", size: []string{"WORLD_SIZE"}, local: []string{"LOCAL_WORLD_SIZE"}, job: []string{"TORCHELASTIC_RUN_ID"}},
	{
		rank: "OMPI_COMM_WORLD_RANK", size: []string{"OMPI_COMM_WORLD_SIZE"}, local: []string{"OMPI_COMM_WORLD_LOCAL_SIZE"},
		job: []string{"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}, // in Open MPI 4, a random key
	},
	{ // MPICH, or srun --mpi=pmi2
		rank: pmiRank, size: []string{"PMI_SIZE"}, local: []string{"MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"},
		job: []string{"PMI_JOBID"},
	},
	{
		rank: slurmRank, size: []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, local: []string{"SLURM_STEP_TASKS_PER_NODE"},
		job: []string{"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"},
	},
}

// An environment looks up variables.
type environment func(name string) string

func (e environment) get(name string) string { return strings.TrimSpace(e(name)) }

// first returns the first of some names that is set, or "".
func (e environment) first(names ...string) string {
	for _, name := range names {
		if e.get(name) != "" {
			return name
		}
	}
	return ""
}

func (e environment) number(name string) (int, error) {
	n, err := strconv.Atoi(e.get(name))
	if err != nil {
		return 0, fmt.Errorf("%s must be a number, not %q", name, e.get(name))
	}
	return n, nil
}

func (e environment) place() (p place, err error) {
	i := slices.IndexFunc(launchers, func(l launcher) bool { return e.get(l.rank) != "" && e.first(l.size...) != "" })
	if i < 0 && e.first("RANK", "WORLD_SIZE") != "" { // after ErrNoLauncher, each process might go on alone
		return p, errors.New("only one of RANK and WORLD_SIZE is set; set both")
	}
	if i < 0 {
		return p, ErrNoLauncher
	}
	l := launchers[i]
	if p.rank, err = e.number(l.rank); err != nil {
		return p, err
	}
	if p.size, err = e.number(e.first(l.size...)); err != nil {
		return p, err
	}
	// A batch script looks like rank 0 of all the job's tasks, but is no step of it.
	if l.rank == slurmRank && p.size > 1 && e.get("ENVIRONMENT") == "BATCH" && e.first("SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS") == "" {
		return p, fmt.Errorf("sbatch has started one process of a job of %d ranks; put srun before the program in the batch script", p.size)
	}
	p.job = e.job(l)
	p.root, err = e.root(p, e.get(e.first(l.local...)) == strconv.Itoa(p.size))
	return p, err
}

func (e environment) job(l launcher) string {
	var parts []string
	for _, name := range l.job {
		parts = append(parts, e.get(name))
	}
	if l.rank == pmiRank {
		parts = append(parts, hydraJob(e.get("PMI_FD")))
	}
	return strings.TrimSpace(strings.Join(parts, " "))
}

// defaultPort is that of torchrun. A port that nobody has named is one from firstSpare up to that.
const firstSpare, defaultPort = 20000, 29500

// sparePort is never n itself, nor one that Linux gives to a socket unasked.
func sparePort(n uint32) int { return firstSpare + int(n%(defaultPort-firstSpare)) }

// root returns the target of rank 0.
func (e environment) root(p place, oneHost bool) (target string, err error) {
	if target := e.get("VERBATIM_ROOT"); target != "" {
		return target, nil
	}
	host, port, hasPort := strings.Trim(e.get("MASTER_ADDR"), "[]"), defaultPort, e.get("MASTER_PORT") != ""
	if hasPort {
		port, err = e.number("MASTER_PORT")
	}
	if strings.EqualFold(e.get("TORCHELASTIC_USE_AGENT_STORE"), "true") {
		port = sparePort(uint32(port)) // torchrun itself listens there, and a second one usually on the next
	}
	_, misplacedPort, _ := net.SplitHostPort(e.get("MASTER_ADDR")) // it is empty for a host alone
	switch {
	case p.size == 1:
		host, port = "127.0.0.1", 0
	case misplacedPort != "":
		return "", fmt.Errorf("MASTER_ADDR must be only a host, not %q; put the port in MASTER_PORT", e.get("MASTER_ADDR"))
	case host != "":
	case !oneHost:
		return "", errors.New("the ranks cannot find rank 0; set MASTER_ADDR to its host, or VERBATIM_ROOT to its host:port")
	case hasPort:
		host = "127.0.0.1"
	case p.job == "":
		return "", errors.New("nothing tells this job from others on its host; set MASTER_PORT to a port that only this job uses")
	default:
		host, port = "127.0.0.1", sparePort(crc32.ChecksumIEEE([]byte(p.job)))
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), err
}
