package rxe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// TestMain lets the test binary stand in for `verbatim rxe` inside a guest.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "rxe" {
		m.Run()
		return
	}
	var link Link
	var err error
	switch netdev := strings.Join(os.Args[3:], ""); os.Args[2] {
	case "guest":
		err = Guest()
	case "up":
		link, err = Up(context.Background(), netdev)
	case "down":
		link, err = Down(netdev)
	}
	fmt.Println(link, err)
}

func needGuest(t *testing.T) {
	t.Helper()
	if !testutil.Required() {
		t.Skip("it boots a guest, and may download a kernel; set VERBATIM_REQUIRE_RDMA=1 to run it")
	}
	if err := checkHost(); err != nil {
		testutil.Skipf(t, "%v", err)
	}
	if _, err := findImage(t.Context(), "", os.Stderr); err != nil {
		testutil.Skipf(t, "%v", err)
	}
}

func TestOnlyTheFirstProcessIsTheAgent(t *testing.T) {
	if os.Getpid() != 1 {
		wantError(t, Guest(), "verbatim rxe run")
	}
}

func TestGuestRunsLikeTheHost(t *testing.T) {
	needGuest(t)
	folder, share := t.TempDir(), filepath.Join(t.TempDir(), "a, b")
	if err := errors.Join(os.Mkdir(share, 0), os.Chmod(share, 0o777), os.Chmod(folder, 0o777)); err != nil {
		t.Fatal(err)
	}
	t.Chdir(folder)
	t.Setenv("ODD", "a 'b'\n$c")
	input := make([]byte, 300<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)

	var stdout, stderr bytes.Buffer
	c := usualConfig("sh", "-ec", `
		sleep 1000 &
		cat
		exec >/dev/stderr
		echo "$ODD"; pwd; id -u; ulimit -l
		cat /sys/class/infiniband/rxe0/ports/1/state
		"$1" rxe down
		echo lost >file; echo kept >"$0/file"
		kill -TERM $$`, share, os.Args[0])
	c.Stdin, c.Stdout, c.Stderr = bytes.NewReader(input), &stdout, &stderr
	c.Shares, c.User, c.Memlock = []string{share}, "4321", 8<<20
	if status, err := Run(t.Context(), c); status != 128+int(unix.SIGTERM) || err != nil {
		t.Errorf("Run = %d, %v", status, err)
	}
	if !bytes.Equal(stdout.Bytes(), input) {
		t.Errorf("stdout has %d bytes that are not the %d of stdin", stdout.Len(), len(input))
	}
	want := "a 'b'\n$c\n" + folder + "\n4321\n8192\n4: ACTIVE\n" +
		"{ } remove rxe0: operation not permitted: run this with sudo, outside any container\n"
	if stderr.String() != want {
		t.Errorf("stderr = %q, want %q", &stderr, want)
	}
	kept, _ := os.ReadFile(filepath.Join(share, "file"))
	if _, err := os.Stat("file"); err == nil || string(kept) != "kept\n" {
		t.Errorf("the share has %q, and the working folder's file gives %v", kept, err)
	}
}

// The host pings through the loss, the guest counts what came and goes on to
// try Up and Down, and the host fails last.
func TestGuestLinkedToHost(t *testing.T) {
	needGuest(t)
	if os.Geteuid() != 0 {
		testutil.Skipf(t, "the link needs root")
	}
	t.Chdir(t.TempDir())
	const pings = 200
	const await = `await() { until [ -e $1 ]; do sleep 0.1; done; }; `
	c := usualConfig("sh", "-ec", await+`
		await pinged
		busybox awk '/^Icmp:/ { if (!n) while ($++n != "InEchos"); else print $n }' /proc/net/snmp >arrived
		busybox ip route add default via 10.77.0.1
		for step in up "up lo" down "down lo" "down lo" down down "up absent" up; do "$0" rxe $step; done >links
		touch finished`, os.Args[0])
	c.Host = await + fmt.Sprintf(`busybox ping -c %d -i 0.01 -W 2 10.77.0.2 | grep -c "bytes from" >returned
		touch pinged; await finished; exit 7`, pings)
	c.Stdout, c.Stderr, c.Shares, c.Loss, c.Timeout = os.Stdout, os.Stderr, []string{"."}, 0.5, bootTimeout
	if status, err := Run(t.Context(), c); status != 7 || err != nil {
		t.Fatalf("Run = %d, %v", status, err)
	}

	read := func(name string) string { data, _ := os.ReadFile(name); return string(data) }
	var arrived, returned int
	_, err := fmt.Sscan(read("arrived")+read("returned"), &arrived, &returned)
	if err != nil || returned == 0 || returned >= arrived || arrived > pings*9/10 {
		t.Errorf("of %d pings, %d arrived and %d returned: %v", pings, arrived, returned, err)
	}
	want := []string{
		"{rxe0 eth0} <nil>",
		"{rxe1 lo} <nil>",
		"{ } there are 2 Soft-RoCE devices",
		"{rxe1 lo} <nil>",
		"{ } lo has no Soft-RoCE device",
		"{rxe0 eth0} <nil>",
		"{ } there is no Soft-RoCE device",
		`{ } there is no network interface "absent"`,
		"{rxe0 eth0} <nil>",
	}
	if got := slices.Collect(strings.Lines(read("links"))); !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("up and down said %q", got)
	}
}

func TestGuestStops(t *testing.T) {
	needGuest(t)
	c := usualConfig("sleep", "1000")
	c.Timeout = 300 * time.Millisecond
	if _, err := Run(t.Context(), c); !errors.Is(err, ErrTimeout) {
		t.Errorf("after the timeout: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(c.Timeout, cancel)
	if _, err := Run(ctx, usualConfig("sleep", "1000")); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	c.Timeout, c.CPUs = 0, 100000
	_, err := Run(t.Context(), c)
	wantError(t, err, "console ends with:\n"+qemu)
	if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); !errors.Is(err, unix.ECHILD) {
		t.Errorf("a child is left: %v", err)
	}
}
