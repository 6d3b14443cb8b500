package rxe

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// FuzzModuleLists gives any text for modules.dep, and for what modprobe prints.
func FuzzModuleLists(f *testing.F) {
	f.Add("kernel/fs/9p/9p.ko.xz: kernel/net/9p/9pnet.ko.xz\nkernel/drivers/net/dummy.ko:\n")
	f.Add("builtin virtio\ninsmod /lib/modules/6.1/9pnet.ko \ninsmod /my modules/9p.ko\r\ninsmod /lib/modules/6.1/9pnet.ko\ninsmod \n")
	f.Fuzz(func(t *testing.T, text string) {
		files := appendModuleFiles(nil, text)
		for i, file := range files {
			if file == "" || strings.Contains(file, "\n") || !strings.Contains(text, "insmod "+file) || slices.Contains(files[:i], file) {
				t.Fatalf("the files are %q", files)
			}
		}
		const last = "/lib/last.ko"
		if want := append(slices.Clone(files), last); !strings.Contains(text, last) && !slices.Equal(appendModuleFiles(files, text+"\ninsmod "+last+" \n"), want) {
			t.Errorf("reading it again, with one more line, does not give %q", want)
		}

		for _, module := range requiredModules {
			if listsRequiredModules(text) && !strings.Contains(text, module) {
				t.Errorf("it is taken to list %s", module)
			}
		}
		if !listsRequiredModules(text + "\nkernel/" + strings.Join(requiredModules, ".ko.zst:\nkernel/") + ".ko\n") {
			t.Error("it hides the modules that follow it")
		}
	})
}

// FuzzArchive reads an archive back as the kernel does.
func FuzzArchive(f *testing.F) {
	f.Add("init", []byte("#!/bin/sh"), "modules/001-9p.ko", []byte{})
	f.Fuzz(func(t *testing.T, first string, firstData []byte, second string, secondData []byte) {
		var archive cpio
		archive.add(first, 0o755, firstData)
		archive.add(second, 0o755, secondData)
		at := 0
		take := func(n int) []byte {
			at += n
			return archive[at-n : at]
		}
		for i, want := range [][]byte{firstData, secondData} {
			magic := string(take(6))
			var fields [13]int
			for j := range fields {
				n, err := strconv.ParseUint(string(take(8)), 16, 32)
				if err != nil {
					t.Fatal(err)
				}
				fields[j] = int(n)
			}
			const mode, size, nameSize = 1, 6, 11
			name := string(take(fields[nameSize]))
			take(-at & 3)
			data := take(fields[size])
			take(-at & 3)
			if magic != "070701" || fields[mode] != 0o755 || name != []string{first, second}[i]+"\x00" || !bytes.Equal(data, want) {
				t.Errorf("entry %d is %q, %o, %q, %q", i, magic, fields[mode], name, data)
			}
		}
		if at != len(archive) {
			t.Errorf("%d bytes are left", len(archive)-at)
		}
	})
}

// FuzzChannel has output cross the port, and then any bytes, as from a guest that has crashed.
func FuzzChannel(f *testing.F) {
	f.Add([]byte("output"), []byte("Kernel panic"))
	f.Add([]byte{}, []byte{3, 0xff, 0x80, 0})
	f.Fuzz(func(t *testing.T, output, rubbish []byte) {
		var port bytes.Buffer
		guest, host := newChannel(&port), newChannel(&port)
		guest.forward(stdout, bytes.NewReader(output))
		port.Write(rubbish)
		for rest := output; len(rest) > 0; {
			m, err := host.receive()
			if err != nil || m.Kind != stdout || len(m.Data) == 0 || !bytes.HasPrefix(rest, m.Data) {
				t.Fatalf("with %d bytes to come, got %+v, %v", len(rest), m, err)
			}
			rest = rest[len(m.Data):]
		}
		for range len(rubbish) + 1 {
			if _, err := host.receive(); err != nil {
				return
			}
		}
		t.Error("there are more messages than bytes")
	})
}
