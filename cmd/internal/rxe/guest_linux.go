package rxe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Guest is the first process of a guest that [Run] booted. It returns only if it
// cannot reach the host, and refuses to run anywhere else.
func Guest() error {
	if os.Getpid() != 1 {
		return errors.New("this runs only as the first process of a guest: use `verbatim rxe run`")
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	host := newChannel(port)
	if err := host.send(message{Kind: booted}); err != nil {
		return err
	}
	m, err := host.receive()
	if err != nil {
		return err
	}
	last := message{Kind: exited}
	if last.Status, err = m.Job.do(host); err != nil {
		last = message{Kind: failed, Data: []byte(err.Error())}
	}
	if err := host.send(last); err != nil {
		return err
	}
	// The kernel goes on answering the host's command until the plug is pulled.
	for {
		time.Sleep(time.Hour)
	}
}

// openPort waits for the port, which the driver learns of after it has loaded.
func openPort() (*os.File, error) {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range files {
			if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) == portName {
				return os.OpenFile("/dev/"+filepath.Base(filepath.Dir(file)), os.O_RDWR, 0)
			}
		}
	}
	return nil, errors.New("the port to the host did not appear")
}

func (j *job) do(host *channel) (status int, err error) {
	runtime.LockOSThread() // capabilities are inherited from the thread
	for _, step := range []func(*job) error{setUpGuestNetwork, (*job).setUpFiles, (*job).setUpProcess} {
		if err := step(j); err != nil {
			return 0, err
		}
	}

	var readers, writers [3]*os.File
	for i := range readers {
		if readers[i], writers[i], err = j.pipe(); err != nil {
			return 0, err
		}
	}
	files := []*os.File{readers[0], writers[1], writers[2]}
	if j.OneStream {
		files[2] = files[1]
	}
	process, err := os.StartProcess(j.Path, j.Args, &os.ProcAttr{
		Dir: j.Folder, Env: j.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true, Credential: j.User},
	})
	if err != nil {
		return 0, err
	}
	if err := errors.Join(readers[0].Close(), writers[1].Close(), writers[2].Close(), host.send(message{Kind: started})); err != nil {
		return 0, err
	}
	go feed(writers[0], host)
	var outputs sync.WaitGroup
	outputs.Go(func() { host.forward(stdout, readers[1]) })
	outputs.Go(func() { host.forward(stderr, readers[2]) })

	if status, err = reapUntil(process.Pid); err != nil {
		return 0, err
	}
	// Whatever else runs in the guest is the command's, and may hold its output open.
	_ = unix.Kill(-1, unix.SIGKILL)
	outputs.Wait()
	unix.Sync()
	return status, nil
}

// pipe belongs to the job's user, who can then open /dev/stdout.
func (j *job) pipe() (r, w *os.File, err error) {
	r, w, err = os.Pipe()
	if err == nil && j.User != nil {
		err = r.Chown(int(j.User.Uid), int(j.User.Gid))
	}
	return r, w, err
}

func feed(input *os.File, host *channel) {
	defer input.Close()
	for {
		m, err := host.receive()
		if err != nil || len(m.Data) == 0 {
			return
		}
		if _, err := input.Write(m.Data); err != nil {
			return
		}
	}
}

// reapUntil waits for a child, and meanwhile for the orphans that fall to the
// first process.
func reapUntil(pid int) (int, error) {
	for {
		var status syscall.WaitStatus
		switch ended, err := syscall.Wait4(-1, &status, 0, nil); {
		case ended == pid:
			return shellStatus(status), nil
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, fmt.Errorf("wait for the command: %w", err)
		}
	}
}

func (j *job) setUpFiles() error {
	if j.User != nil {
		// `go test` keeps its binaries in a folder that only its owner can enter.
		// The shares are not mounted yet, so these changes stay in the guest.
		self, err := os.Executable()
		if err != nil {
			return err
		}
		paths := []string{filepath.Dir(j.Path), filepath.Dir(self), j.Folder}
		for _, path := range append(paths, j.Shares...) {
			if err := openUp(path); err != nil {
				return err
			}
		}
	}
	for i, folder := range j.Shares {
		err := os.MkdirAll(folder, 0o755) // it may be under /dev/shm
		if err == nil {
			err = unix.Mount(shareTag(i), folder, "9p", 0, "trans=virtio,version=9p2000.L,cache=mmap,msize=512000")
		}
		if err != nil {
			return fmt.Errorf("share %s: %w", folder, err)
		}
	}
	return nil
}

// openUp lets anyone enter a folder and those above it.
func openUp(folder string) error {
	const others = 0o005
	for ; folder != "/"; folder = filepath.Dir(folder) {
		if info, err := os.Stat(folder); err == nil && info.Mode()&others != others {
			if err := os.Chmod(folder, info.Mode()|others); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *job) setUpProcess() error {
	if err := unix.Sethostname([]byte(j.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	limit := uint64(unix.RLIM_INFINITY)
	if j.Memlock >= 0 {
		limit = uint64(j.Memlock)
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0); err != nil {
			return fmt.Errorf("drop CAP_IPC_LOCK: %w", err)
		}
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		return fmt.Errorf("set the memlock limit: %w", err)
	}
	return nil
}
