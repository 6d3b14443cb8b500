package rxe

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// newJob checks all that can be checked before a guest is booted for it.
func newJob(c Config) (*job, error) {
	switch {
	case len(c.Command) == 0:
		return nil, errors.New("there is no command: put one after --")
	case c.CPUs < 1 || c.Memory < 256<<20:
		return nil, errors.New("the guest needs a processor and 256 MiB: raise --cpus or --memory")
	case !slices.Contains([]Side{"", Both, GuestSide, HostSide}, c.Until):
		return nil, fmt.Errorf("--until is %q: use both, guest or host", c.Until)
	case !(c.Loss >= 0 && c.Loss < 1):
		return nil, fmt.Errorf("--loss is %v: use a share of the packets, from 0 to below 1; write 1%% as 0.01", c.Loss)
	case c.Host == "" && c.Until == HostSide:
		return nil, errors.New("--until host needs a --host command")
	case c.Host == "" && c.Loss > 0:
		return nil, errors.New("--loss needs --host: traffic from rxe0 to itself crosses no link")
	}
	j := &job{
		Args: c.Command, Env: os.Environ(), OneStream: sameFile(c.Stdout, c.Stderr),
		Memlock: c.Memlock, Linked: c.Host != "", Loss: c.Loss,
	}
	var err error
	if j.Path, err = exec.LookPath(c.Command[0]); err != nil {
		return nil, err
	}
	if j.Path, err = filepath.Abs(j.Path); err != nil {
		return nil, err
	}
	if j.Folder, err = os.Getwd(); err != nil {
		return nil, err
	}
	if j.Hostname, err = os.Hostname(); err != nil {
		return nil, err
	}
	if j.Shares, err = resolveShares(slices.Concat(c.Shares, testOutputFolders(c.Command))); err != nil {
		return nil, err
	}
	j.User, err = lookUpUser(c.User)
	return j, err
}

func sameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) (info os.FileInfo) {
		if file, ok := w.(*os.File); ok {
			info, _ = file.Stat()
		}
		return info
	}
	return os.SameFile(stat(a), stat(b))
}

// testOutputFolders returns where `go test` has told a test binary to leave
// coverage data and profiles.
func testOutputFolders(command []string) (folders []string) {
	for _, arg := range command {
		switch flag, value, _ := strings.Cut(arg, "="); {
		case value == "":
		case flag == "-test.gocoverdir", flag == "-test.outputdir":
			folders = append(folders, value)
		case flag == "-test.coverprofile":
			folders = append(folders, filepath.Dir(value))
		}
	}
	return folders
}

// resolveShares returns real paths, each before those that lie within it.
func resolveShares(folders []string) (shares []string, err error) {
	for _, folder := range folders {
		folder, err = filepath.Abs(folder)
		if err == nil {
			folder, err = filepath.EvalSymlinks(folder + "/.")
		}
		if err != nil {
			return nil, fmt.Errorf("cannot share a folder: %w", err)
		}
		if folder == "/" {
			return nil, errors.New("cannot share the root folder: name one within it")
		}
		shares = append(shares, folder)
	}
	slices.Sort(shares)
	return slices.Compact(shares), nil
}

func shareTag(i int) string { return fmt.Sprint("share", i) }

func lookUpUser(name string) (*syscall.Credential, error) {
	if name == "" {
		return nil, nil
	}
	uid, gid := name, name
	if u, err := user.Lookup(name); err == nil {
		uid, gid = u.Uid, u.Gid
	}
	u, uidErr := strconv.ParseUint(uid, 10, 32)
	g, gidErr := strconv.ParseUint(gid, 10, 32)
	if uidErr != nil || gidErr != nil {
		return nil, fmt.Errorf("there is no user %q: give --user a number, or a name such as nobody", name)
	}
	return &syscall.Credential{Uid: uint32(u), Gid: uint32(g)}, nil
}
