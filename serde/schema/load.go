package schema

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Loader reads schemas. The zero value reads them from the file system.
type Loader struct {
	// IncludeDirs are searched for an included file after the folder of the file
	// that includes it, and before that of the file given to Load and the
	// current one.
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
	load := loading{Loader: l, seen: map[string]*File{}}
	for _, path := range paths {
		load.rootDir = filepath.Dir(path)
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
	seen    map[string]*File // by identity
	files   []parsed
}

// file parses a file, unless it has been, and then those it includes.
func (l *loading) file(path string) (*File, error) {
	id := l.identity(path)
	if f := l.seen[id]; f != nil {
		return f, nil
	}
	src, err := l.read(path)
	if err != nil {
		return nil, err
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
	dirs := slices.Concat([]string{filepath.Dir(name.pos.File)}, l.IncludeDirs, []string{l.rootDir, "."})
	var tried []string
	for _, dir := range dirs {
		path := filepath.Join(dir, name.text)
		if filepath.IsAbs(name.text) {
			path = name.text
		}
		if slices.Contains(tried, path) {
			continue
		}
		tried = append(tried, path)
		f, err := l.file(path)
		if err == nil {
			return f
		}
		if !errors.Is(err, fs.ErrNotExist) {
			failf(name.pos, "cannot include %q: %v", name.text, err)
		}
	}
	failf(name.pos, "cannot find the included file %q (tried %s); name its folder with -I", name.text, strings.Join(tried, ", "))
	return nil
}

// identity returns the same string for all paths to one file.
func (l *loading) identity(path string) string {
	if l.ReadFile == nil {
		if abs, err := filepath.Abs(path); err == nil {
			path = abs
		}
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
	}
	return filepath.Clean(path)
}

func (l *loading) read(path string) ([]byte, error) {
	if l.ReadFile != nil {
		return l.ReadFile(path)
	}
	// A device or a pipe might never end.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.ReadFile(path)
}
