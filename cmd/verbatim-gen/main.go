// Verbatim-gen generates Go structs, views, clients and servers from
// FlatBuffers schemas. It needs no flatc.
//
// Add it to a module, and name a schema beside the code that uses it:
//
//	go get -tool github.com/verbatim-rpc/verbatim/cmd/verbatim-gen
//
//	//go:generate go tool verbatim-gen kv.fbs
//
// For each schema, and each that it includes, it writes NAME_verbatim.go.
// Run it with -h for its flags; docs/schemas.md describes the output.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/gen"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

const usage = `Usage: verbatim-gen [-I DIR]... [-o DIR] [-package NAME] SCHEMA.fbs...

Writes NAME_verbatim.go for each schema and each file that it includes.

  -I DIR         look in DIR for included files; may be repeated
  -o DIR         write to DIR, which is created if need be (default ".")
  -package NAME  the Go package (default: the one already in the output folder,
                 else the last part of the namespace, else the schema's name)
`

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status: 1 for a failure, 2 for a wrong command line.
func run(args []string, stdout, stderr io.Writer) int {
	opts, err := parseArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "verbatim-gen: %v\n\n%s", err, usage)
		return 2
	}
	if err := generate(opts); err != nil {
		// Editors find a file:line:column only at the start of a line.
		if _, positioned := errors.AsType[*schema.Error](err); !positioned {
			fmt.Fprint(stderr, "verbatim-gen: ")
		}
		fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}

type options struct {
	schemas, includeDirs []string
	dir, pkg             string
}

func parseArgs(args []string) (opts options, err error) {
	flags := flag.NewFlagSet("verbatim-gen", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opts.dir, "o", ".", "")
	flags.StringVar(&opts.pkg, "package", "", "")
	flags.Func("I", "", func(dir string) error {
		opts.includeDirs = append(opts.includeDirs, dir)
		return nil
	})
	// Flags may also follow a schema.
	for {
		if err := flags.Parse(args); err != nil {
			return opts, err
		}
		if flags.NArg() == 0 {
			break
		}
		opts.schemas, args = append(opts.schemas, expand(flags.Arg(0))...), flags.Args()[1:]
	}
	switch {
	case len(opts.schemas) == 0:
		return opts, errors.New("no schema given")
	case opts.pkg != "" && !gen.IsPackageName(opts.pkg):
		return opts, fmt.Errorf("-package %q is not a Go package name that the go command builds, such as kv", opts.pkg)
	}
	return opts, nil
}

// expand returns the files that an argument such as *.fbs stands for: go generate runs no shell.
func expand(arg string) []string {
	if matches, _ := filepath.Glob(arg); strings.Contains(arg, "*") && len(matches) > 0 {
		return matches
	}
	return []string{arg}
}

func generate(opts options) error {
	s, err := schema.Loader{IncludeDirs: opts.includeDirs}.Load(opts.schemas...)
	if err != nil {
		return err
	}
	pkg := opts.pkg
	if pkg == "" {
		pkg = existingPackage(opts.dir)
	}
	if pkg == "" {
		first := slices.IndexFunc(s.Files, func(f *schema.File) bool { return !f.Included })
		pkg = gen.PackageName(s.Files[first])
	}
	files, err := gen.Generate(s, pkg)
	if err != nil {
		return err
	}
	return writeFiles(opts.dir, files)
}
