package rxe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// The guest's modules. It does without the optional ones, unless a flag or the
// command needs them. Older kernels' rxe asks for crc32_generic only when it runs.
var (
	requiredModules = []string{"virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "dummy", "rdma_rxe"}
	optionalModules = []string{
		"crc32_generic", "rdma_ucm", "virtio_net", "veth",
		"sch_netem", "sch_red", "sch_ingress", "cls_matchall", "act_mirred", "ifb",
	}
)

// A kernel is an image, and the tree that holds lib/modules/VERSION.
type kernel struct {
	image, root, version string
	identity             string // changes when the image does
}

// kernelAt looks for the modules of an image beside its folder, as in an
// unpacked package, and then among the installed ones.
func kernelAt(image string) (kernel, error) {
	image, err := filepath.Abs(image)
	if err == nil {
		image, err = filepath.EvalSymlinks(image)
	}
	if err != nil {
		return kernel{}, fmt.Errorf("find the kernel: %w", err)
	}
	file, err := os.Open(image)
	if err != nil {
		return kernel{}, fmt.Errorf("%w: make the kernel readable with `sudo chmod +r`", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return kernel{}, err
	}
	version, ok := strings.CutPrefix(filepath.Base(image), "vmlinuz-")
	if !ok {
		return kernel{}, fmt.Errorf("%s does not tell its version: name a kernel called vmlinuz-VERSION", image)
	}
	k := kernel{image: image, version: version, identity: fmt.Sprint(image, info.Size(), info.ModTime().UnixNano())}
	tree := filepath.Dir(filepath.Dir(image))
	for _, k.root = range []string{tree, filepath.Join(tree, "usr"), "/"} {
		if _, err := os.Stat(k.modules()); err == nil {
			return k, nil
		}
	}
	return kernel{}, fmt.Errorf("%s has no modules: put them in %s", image, filepath.Join(tree, "lib/modules", version))
}

func (k kernel) modules() string { return filepath.Join(k.root, "lib/modules", k.version) }

// installedKernel returns a readable kernel in boot that has the modules, or
// the zero kernel.
func installedKernel(boot string) kernel {
	images, _ := filepath.Glob(filepath.Join(boot, "vmlinuz-*"))
	for _, image := range slices.Backward(images) {
		k, err := kernelAt(image)
		if err != nil {
			continue
		}
		loadable, _ := os.ReadFile(filepath.Join(k.modules(), "modules.dep"))
		builtIn, _ := os.ReadFile(filepath.Join(k.modules(), "modules.builtin"))
		if listsRequiredModules(string(loadable) + string(builtIn)) {
			return k
		}
	}
	return kernel{}
}

func listsRequiredModules(list string) bool {
	return !slices.ContainsFunc(requiredModules, func(m string) bool { return !strings.Contains(list, "/"+m+".ko") })
}

var kernelDependency = regexp.MustCompile(`Depends: (linux-image-\S+)`)

// downloadKernel unpacks Debian's current kernel into a folder. It installs nothing.
func downloadKernel(ctx context.Context, folder string, progress io.Writer) (k kernel, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("no installed kernel is readable and has rdma_rxe and 9p, and Debian's could not be fetched (%w): "+
				"on Debian run `apt-get update`; elsewhere install such a kernel, or name one with --kernel", err)
		}
	}()
	depends, err := output(ctx, folder, "apt-cache", "depends", "linux-image-amd64")
	if err != nil {
		return k, err
	}
	match := kernelDependency.FindSubmatch(depends)
	if match == nil {
		return k, errors.New("apt knows no linux-image-amd64")
	}
	name := string(match[1])
	fmt.Fprintf(progress, "verbatim: downloading %s for the guest, once\n", name)
	if _, err := output(ctx, folder, "apt-get", "download", name); err != nil {
		return k, err
	}
	archives, _ := filepath.Glob(filepath.Join(folder, "*.deb"))
	if len(archives) != 1 {
		return k, fmt.Errorf("apt-get left %d packages", len(archives))
	}
	if _, err := output(ctx, folder, "dpkg-deb", "--extract", archives[0], "."); err != nil {
		return k, err
	}
	return kernelAt(filepath.Join(folder, "boot", "vmlinuz-"+strings.TrimPrefix(name, "linux-image-")))
}

// moduleFiles returns the files of the guest's modules and of those that they
// need, in the order of loading.
func (k kernel) moduleFiles(ctx context.Context) ([]string, error) {
	if _, err := os.Stat(filepath.Join(k.modules(), "modules.dep.bin")); err != nil {
		if _, err := output(ctx, "", "depmod", "--basedir", k.root, k.version); err != nil {
			return nil, err
		}
	}
	var files []string
	for _, module := range slices.Concat(requiredModules, optionalModules) {
		plan, err := output(ctx, "", "modprobe", "--config", os.DevNull, "--dirname", k.root,
			"--set-version", k.version, "--show-depends", module)
		if err != nil && slices.Contains(requiredModules, module) {
			return nil, fmt.Errorf("kernel %s lacks %s (%w): name another with --kernel", k.version, module, err)
		}
		files = appendModuleFiles(files, string(plan))
	}
	return files, ctx.Err()
}

// appendModuleFiles adds those that modprobe plans to load, and that files lacks.
func appendModuleFiles(files []string, plan string) []string {
	for line := range strings.Lines(plan) {
		if file, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod "); ok && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

func readModule(ctx context.Context, file string) ([]byte, error) {
	if program, ok := map[string]string{".gz": "gzip", ".xz": "xz", ".zst": "zstd"}[filepath.Ext(file)]; ok {
		return output(ctx, "", program, "-dc", file)
	}
	return os.ReadFile(file)
}
