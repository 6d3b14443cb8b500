package moduletest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A program is what a page has its reader type.
type program struct {
	files  map[string]string // by path: each block whose first line is a comment with one
	output string            // the block that is marked "text output", if there is one
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```$")
	pathComment = regexp.MustCompile(`\A// ([\w/.-]+\.(?:go|fbs))\n`)
)

func readProgram(t *testing.T, page string) program {
	p := program{files: make(map[string]string)}
	for _, block := range fencedBlock.FindAllStringSubmatch(read(t, []string{page})[0], -1) {
		info, text := block[1], block[2]
		if path := pathComment.FindStringSubmatch(text); path != nil {
			if _, twice := p.files[path[1]]; twice {
				t.Fatalf("%s has two blocks for %s", page, path[1])
			}
			p.files[path[1]] = text
		} else if info == "text output" && p.output == "" {
			p.output = text
		}
	}
	if len(p.files) == 0 {
		t.Fatalf("%s has no program", page)
	}
	return p
}

func (p program) write(t *testing.T, dir string) {
	for path, text := range p.files {
		path = filepath.Join(dir, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func TestGuidesOpenWithAProgramThatWorks(t *testing.T) {
	for _, page := range glob(t, "docs/guides/*.md") {
		t.Run(strings.TrimSuffix(filepath.Base(page), ".md"), func(t *testing.T) {
			t.Parallel()
			p, dir := readProgram(t, page), userModule(t)
			p.write(t, dir)
			for path := range p.files {
				if filepath.Ext(path) == ".fbs" {
					goCommand(t, dir, "tool", "verbatim-gen", "-o", filepath.Dir(path), path)
				}
			}
			goCommand(t, dir, "vet", "./...")
			if p.output == "" {
				return
			}
			if got := goCommand(t, dir, "run", "."); got != p.output {
				t.Errorf("the program printed\n%sand the guide has\n%s", got, p.output)
			}
		})
	}
}
