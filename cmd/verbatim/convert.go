package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/serde"
)

// convertFlags are those of decode and encode.
type convertFlags struct {
	loader                     schema.Loader
	schema, root, output       string
	sizePrefixed, allowNonUTF8 bool
}

func newDecodeCommand() *cobra.Command {
	var f convertFlags
	return f.addTo(&cobra.Command{
		Use:     "decode --schema FILE.fbs [FILE]",
		Short:   "Print a FlatBuffer as JSON",
		Long:    "Verifies FILE, or standard input, and prints it as flatc --json --strict-json does.",
		Example: `  verbatim decode --schema kv.fbs --root PutRequest put.bin`,
		RunE:    f.run(f.decode),
	})
}

func newEncodeCommand() *cobra.Command {
	var f convertFlags
	return f.addTo(&cobra.Command{
		Use:     "encode --schema FILE.fbs [FILE]",
		Short:   "Make a FlatBuffer of JSON",
		Long:    "Reads JSON from FILE, or standard input, and writes the message to standard output.",
		Example: `  echo '{"key": "a"}' | verbatim encode --schema kv.fbs --root PutRequest -o put.bin`,
		RunE:    f.run(f.encode),
	})
}

func addIncludeFlag(cmd *cobra.Command, loader *schema.Loader) {
	cmd.Flags().StringArrayVarP(&loader.IncludeDirs, "include", "I", nil, "look in `DIR` for included schemas; may be repeated")
}

func addNonUTF8Flag(cmd *cobra.Command, allow *bool) {
	cmd.Flags().BoolVar(allow, "allow-non-utf8", false, `let strings hold any bytes, written as \xNN, which is not standard JSON`)
}

func (f *convertFlags) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.MaximumNArgs(1)
	flags := cmd.Flags()
	flags.StringVar(&f.schema, "schema", "", "the schema `FILE` (required)")
	flags.StringVar(&f.root, "root", "", "the message's `TABLE` (default: the schema's root_type)")
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE` instead of standard output")
	flags.BoolVar(&f.sizePrefixed, "size-prefixed", false, "the binary starts with its size")
	addIncludeFlag(cmd, &f.loader)
	addNonUTF8Flag(cmd, &f.allowNonUTF8)
	return cmd
}

// An input is the content of a file or of standard input.
type input struct {
	name string
	data []byte
}

// readInput reads a file, or standard input for "-".
func readInput(cmd *cobra.Command, path string) (in input, err error) {
	in.name = path
	if path == "-" {
		in.name = "stdin"
		in.data, err = io.ReadAll(cmd.InOrStdin())
	} else {
		in.data, err = os.ReadFile(path)
	}
	return in, err
}

// A root is the table of a message, with the rest of its schema.
type root struct {
	*serde.Type
	types *dynamic.Types
}

// An output writes a result that is known to be good.
type output func(io.Writer) error

// run returns a command that reads its input, converts it and writes the result.
func (f *convertFlags) run(convert func(*cobra.Command, root, input) (output, error)) func(*cobra.Command, []string) error {
	return interruptible(func(cmd *cobra.Command, args []string) error {
		t, err := f.rootType()
		if err != nil {
			return err
		}
		in, err := readInput(cmd, append(args, "-")[0])
		if err != nil {
			return err
		}
		write, err := convert(cmd, t, in)
		if err != nil {
			return err
		}
		if f.output == "" || f.output == "-" {
			return write(cmd.OutOrStdout())
		}
		file, err := os.Create(f.output)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	})
}

func (f *convertFlags) rootType() (root, error) {
	if f.schema == "" {
		return root{}, errors.New("a FlatBuffer does not describe itself; name its schema with --schema FILE.fbs")
	}
	s, err := f.loader.Load(f.schema)
	if err != nil {
		return root{}, err
	}
	file := s.Files[len(s.Files)-1]
	table := file.Root
	if f.root != "" || table == nil {
		if table, err = f.findTable(s, file.Namespace); err != nil {
			return root{}, err
		}
	}
	types := &dynamic.Types{Schema: s, Deprecated: true, AllowNonUTF8: f.allowNonUTF8}
	// As with flatc, the identifier goes with whichever table is made the root.
	withIdentifier := *types.Table(table)
	withIdentifier.Identifier = file.Identifier
	return root{&withIdentifier, types}, nil
}

// findTable looks --root up as the end of the schema would, and else in any namespace.
func (f *convertFlags) findTable(s *schema.Schema, namespace string) (*schema.Table, error) {
	var tables []*schema.Table
	for _, file := range s.Files {
		tables = append(tables, file.Tables...)
	}
	for _, name := range []string{f.root, namespace + "." + f.root} {
		if i := slices.IndexFunc(tables, func(t *schema.Table) bool { return t.FullName() == name }); i >= 0 {
			return tables[i], nil
		}
	}
	matches := slices.DeleteFunc(slices.Clone(tables), func(t *schema.Table) bool { return !strings.HasSuffix(t.FullName(), "."+f.root) })
	problem := "has no table " + f.root
	switch {
	case len(tables) == 0:
		return nil, fmt.Errorf("%s defines no table; check --schema", f.schema)
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		problem, tables = "has several tables named "+f.root, matches
	case f.root == "":
		problem = "has no root_type"
	}
	var names []string
	for _, t := range tables {
		names = append(names, t.FullName())
	}
	return nil, fmt.Errorf("%s %s; give --root one of: %s", f.schema, problem, strings.Join(names, ", "))
}

func (f *convertFlags) encode(_ *cobra.Command, t root, in input) (output, error) {
	m, err := t.types.FromJSON(t.Type, in.name, in.data)
	if err != nil {
		return nil, err
	}
	marshal := serde.Marshal
	if f.sizePrefixed {
		marshal = serde.MarshalSizePrefixed
	}
	buf, err := marshal(m)
	return func(w io.Writer) error {
		_, err := w.Write(buf)
		return err
	}, err
}

// decode prints one message or, with size prefixes, each in turn.
func (f *convertFlags) decode(cmd *cobra.Command, t root, in input) (output, error) {
	var tables []serde.Table
	printer := dynamic.Printer{Indented: true, AllowNonUTF8: f.allowNonUTF8, Warnings: cmd.ErrOrStderr()}
	for data := in.data; tables == nil || len(data) > 0; {
		table, message, rest, err := f.next(t.Type, data)
		if err == nil && f.root == "" && !t.HasIdentifier(message) {
			err = fmt.Errorf("it lacks the file identifier %q, so it may be no %s; if it is one, give --root %[2]s", t.Identifier, t.Name)
		}
		if err == nil {
			err = printer.Check(t.Type, table)
		}
		if err != nil && tables != nil {
			err = fmt.Errorf("message %d, at byte %d: %w", len(tables)+1, len(in.data)-len(data), err)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", in.name, err)
		}
		tables, data = append(tables, table), rest
	}
	return func(w io.Writer) error {
		for _, table := range tables {
			if err := printer.Print(w, t.Type, table); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// next verifies the first message in data.
func (f *convertFlags) next(t *serde.Type, data []byte) (_ serde.Table, message, rest []byte, _ error) {
	plain, plainErr := t.Verify(data)
	prefixed, rest, prefixedErr := t.VerifySizePrefixed(data)
	err := plainErr
	switch {
	case prefixedErr == nil && f.sizePrefixed:
		const prefixSize = 4
		return prefixed, data[prefixSize:], rest, nil
	case prefixedErr == nil:
		// Taken for the root offset, a size can lead to zeros that pass for an empty table.
		return serde.Table{}, nil, nil, errors.New("it starts with its size; add --size-prefixed")
	case plainErr == nil && f.sizePrefixed:
		return serde.Table{}, nil, nil, fmt.Errorf("%w; if it does not start with its size, leave out --size-prefixed", prefixedErr)
	case plainErr == nil:
		return plain, data, nil, nil
	case f.sizePrefixed:
		err = prefixedErr
	}
	return serde.Table{}, nil, nil, fmt.Errorf("%w; if the file is whole, check --schema and --root", err)
}
