package moduletest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Users may rely on whatever they can import, so each such name needs a place in the manual.
func TestEveryExportedNameIsDocumented(t *testing.T) {
	pages := slices.DeleteFunc(glob(t, "docs/*.md"), func(page string) bool { return filepath.Base(page) == "architecture.md" })
	manual := read(t, append(pages, glob(t, "README.md", "docs/guides/*.md")...))
	// The fixture's stubs use most of what the generator can write, and its source has the rest.
	stubs := strings.Join(read(t, glob(t, "serde/internal/fixture/*_verbatim.go", "test/testsvc/*_verbatim.go", "cmd/internal/gen/*.go")), "\n")
	for _, folder := range publicFolders(t) {
		base := path.Base(folder)
		documented := codeWords(manual, base)
		missing := slices.DeleteFunc(exportedNames(t, folder), func(name string) bool {
			return documented[name] || regexp.MustCompile(`\b`+base+`\.`+name+`\b`).MatchString(stubs)
		})
		if len(missing) > 0 {
			t.Errorf("no user doc shows these %d names of %s; describe or unexport them: %s", len(missing), folder, strings.Join(missing, " "))
		}
	}
}

// publicFolders returns those of the packages that are for users to import.
func publicFolders(t *testing.T) (folders []string) {
	for name := range strings.FieldsSeq(goCommand(t, root, "list", "./...")) {
		if !within(name, "./cmd", "./examples", "./test") && !strings.Contains(name+"/", "/internal/") {
			folders = append(folders, strings.TrimPrefix(name, module+"/"))
		}
	}
	return folders
}

// codeWords returns the words that are set as code on the pages which name a package.
func codeWords(pages []string, pkg string) map[string]bool {
	code, word := regexp.MustCompile("(?s)```.*?```|`[^`]+`"), regexp.MustCompile(`\w+`)
	words := make(map[string]bool)
	for _, page := range pages {
		found := word.FindAllString(strings.Join(code.FindAllString(page, -1), " "), -1)
		if slices.Contains(found, pkg) {
			for _, w := range found {
				words[w] = true
			}
		}
	}
	return words
}

// exportedNames returns those of a package on any system.
func exportedNames(t *testing.T, folder string) []string {
	names := make(map[string]bool)
	add := func(idents ...*ast.Ident) {
		for _, id := range idents {
			if id.IsExported() {
				names[id.Name] = true
			}
		}
	}
	for _, name := range glob(t, folder+"/*.go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.File, *ast.GenDecl:
				return true
			case *ast.FuncDecl:
				if n.Recv == nil {
					add(n.Name)
				}
			case *ast.TypeSpec:
				add(n.Name)
			case *ast.ValueSpec:
				add(n.Names...)
			}
			return false
		})
	}
	return slices.Sorted(maps.Keys(names))
}

func glob(t *testing.T, patterns ...string) (files []string) {
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join(root, pattern))
		if err != nil || len(found) == 0 {
			t.Fatalf("%s matches nothing: %v", pattern, err)
		}
		files = append(files, found...)
	}
	return files
}

func read(t *testing.T, files []string) (texts []string) {
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}
