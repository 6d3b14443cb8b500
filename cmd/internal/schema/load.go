package schema

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A Loader reads schemas. The zero value reads them from the file system.
type Loader struct {
	// IncludeDirs are searched for an included file after the folder of the file
	// that includes it, and before that of the file given to Load and the
	// current one. Files of one name and content count as one.
	IncludeDirs []string

	// ReadFile, if set, replaces the file system. For a file that is not there
	// it returns an error that matches [fs.ErrNotExist].
	ReadFile func(path string) ([]byte, error)
}

// Load reads the given files, and those they include, as one schema. It stops
// at the first defect, which it returns as an [*Error].
func (l Loader) Load(paths ...string) (s *Schema, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case bailout:
			s, err = nil, r.err
		default:
			panic(r)
		}
	}()
	load := loading{Loader: l, seen: map[identity]*File{}}
	for _, path := range paths {
		load.rootDir, _ = filepath.Split(path)
		f, err := load.file(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the schema: %w", err)
		}
		f.Included = false
	}
	return resolve(load.files), nil
}

// loading is the state of one call of Load.
type loading struct {
	Loader
	rootDir string
	seen    map[identity]*File
	files   []parsed
}

// An identity is what makes two files one, as in flatc: the same name, in whatever
// folder, and the same text. So a copy in each of two libraries is read once.
type identity struct{ name, text string }

// isBinarySchema recognises a .bfbs file by its root offset and its file identifier.
func isBinarySchema(content []byte) bool {
	return len(content) > 3 && bytes.HasPrefix(content[3:], []byte("\x00BFBS"))
}

// file parses a file, unless it has been, and then those it includes.
func (l *loading) file(path string) (*File, error) {
	content, err := l.read(path)
	if err != nil {
		return nil, err
	}
	if isBinarySchema(content) {
		failf(Pos{path, 1, 1}, "this is a binary schema; give the .fbs file that flatc made it from")
	}
	src := Text(content)
	id := identity{filepath.Base(path), src}
	if f := l.seen[id]; f != nil {
		return f, nil
	}
	p := parse(path, src)
	p.file.Included = true
	l.seen[id] = p.file
	for _, name := range p.includes {
		p.included = append(p.included, l.include(name))
	}
	l.files = append(l.files, p)
	return p.file, nil
}

func (l *loading) include(name token) *File {
	own, _ := filepath.Split(name.pos.File)
	var tried []string
	for _, dir := range slices.Concat([]string{own}, l.IncludeDirs, []string{l.rootDir, ""}) {
		path := l.join(dir, strings.ReplaceAll(name.text, `\`, "/"))
		if slices.Contains(tried, path) {
			continue
		}
		tried = append(tried, path)
		f, err := l.file(path)
		if err == nil {
			return f
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			failf(name.pos, "cannot include %q: %v", name.text, err)
		}
	}
	failf(name.pos, "cannot find the included file %q (tried %s); name its folder with -I", name.text, strings.Join(tried, ", "))
	return nil
}

// join returns the path of name in dir. In a file system, ".." is left as it is,
// since after a symbolic link it does not undo the step before it.
func (l *loading) join(dir, name string) string {
	switch {
	case l.ReadFile != nil || !strings.Contains(dir+name, ".."):
		return filepath.Join(dir, name)
	case dir == "":
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

func (l *loading) read(path string) ([]byte, error) {
	if l.ReadFile != nil {
		return l.ReadFile(path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	const largest = 64 << 20 // a device or a pipe might never end
	content, err := io.ReadAll(io.LimitReader(f, largest+1))
	if len(content) > largest {
		return nil, fmt.Errorf("%s exceeds %d MiB; check that it is a schema", path, largest>>20)
	}
	return content, err
}
