package rxe

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A machine is a running QEMU.
type machine struct {
	*channel
	cmd     *exec.Cmd
	port    *os.File
	console tail // of the kernel and of QEMU; read it after stop
}

// boot starts a guest. It dies with the calling thread, however that ends.
func boot(c Config, j *job, image string, tap *os.File) (*machine, error) {
	agent, err := os.Executable()
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("make the guest's port: %w", err)
	}
	port, far := os.NewFile(uintptr(pair[0]), portName), os.NewFile(uintptr(pair[1]), portName)
	defer far.Close()

	m := &machine{channel: newChannel(port), port: port}
	m.cmd = exec.Command(findProgram(qemu), qemuArgs(c, j, image, agent)...)
	m.cmd.Stdout, m.cmd.Stderr = &m.console, &m.console
	m.cmd.ExtraFiles = []*os.File{far, tap} // descriptors 3 and 4
	// In a group of its own, it does not get the terminal's signals before we do.
	m.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if err := m.cmd.Start(); err != nil {
		port.Close()
		return nil, err
	}
	return m, nil
}

func qemuArgs(c Config, j *job, image, agent string) []string {
	accelerator := "tcg"
	if c.KVM {
		accelerator = "kvm"
	}
	// no_timer_check: a busy host can make the kernel think its timer is broken.
	kernelArgs := "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check agent=" +
		base64.StdEncoding.EncodeToString([]byte(agent))
	const export = "local,security_model=none,multidevs=remap,mount_tag=%s,path=%s"
	args := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-accel", accelerator, "-cpu", "max", "-smp", fmt.Sprint(c.CPUs), "-m", fmt.Sprint(c.Memory >> 20),
		"-kernel", filepath.Join(image, kernelFile), "-initrd", filepath.Join(image, initramfsFile), "-append", kernelArgs,
		"-device", "virtio-serial-pci,max_ports=2",
		"-chardev", "socket,id=port,fd=3", "-device", "virtserialport,chardev=port,name=" + portName,
		"-virtfs", fmt.Sprintf(export, "host", "/") + ",readonly=on",
	}
	for i, folder := range j.Shares {
		args = append(args, "-virtfs", fmt.Sprintf(export, shareTag(i), strings.ReplaceAll(folder, ",", ",,")))
	}
	if j.Linked {
		args = append(args, "-netdev", "tap,id=link,fd=4",
			"-device", "virtio-net-pci,netdev=link,romfile=,mac="+guestEnd.mac.String())
	}
	return args
}

// stop pulls the plug. The guest has nothing to save: it has flushed the shared
// folders before it reports a status.
func (m *machine) stop() {
	_ = m.cmd.Process.Kill() // it may have ended
	_ = m.cmd.Wait()
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const keep = 8 << 10
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-keep):]
	return len(p), nil
}

func (t tail) String() string { return string(bytes.TrimSpace(bytes.ReplaceAll(t, []byte("\r"), nil))) }
