package moduletest

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	codeSpan = regexp.MustCompile("`[^`]*`")
	// A link is inline, or defines a reference.
	link    = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	heading = regexp.MustCompile(`(?m)^#+ +(.*?) *$`)
	// GitHub makes an anchor of a heading by dropping these, and a link's target.
	unanchored = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
	// Code and scripts name a page from the module's root.
	namedPage = regexp.MustCompile(`docs/[\w/-]+\.md(?:#[\w-]+)?`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	tree, checked := os.DirFS(root), 0
	check := func(file, target string) {
		checked++
		if err := follow(tree, target); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	err := fs.WalkDir(tree, ".", func(file string, entry fs.DirEntry, err error) error {
		switch isCode := path.Ext(file) == ".go" || path.Dir(file) == "scripts"; {
		case err != nil:
			return err
		case entry.IsDir() && file != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || !isCode && path.Ext(file) != ".md":
			return nil
		}
		text, err := fs.ReadFile(tree, file)
		if path.Ext(file) != ".md" {
			for _, target := range namedPage.FindAllString(string(text), -1) {
				check(file, target)
			}
			return err
		}
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(text), ""), -1) {
			switch u, err := url.Parse(match[1] + match[2]); {
			case err != nil:
				t.Errorf("%s: %v", file, err)
			case u.IsAbs():
			case u.Path == "":
				check(file, file+"#"+u.Fragment)
			default:
				check(file, path.Join(path.Dir(file), u.Path)+"#"+u.Fragment)
			}
		}
		return err
	})
	if err != nil || checked == 0 {
		t.Errorf("after %d links: %v", checked, err)
	}
}

func prose(page []byte) string { return fencedBlock.ReplaceAllString(string(page), "") }

// follow looks for a path from the module's root, and for the heading that its anchor names.
func follow(tree fs.FS, target string) error {
	file, anchor, _ := strings.Cut(target, "#")
	if _, err := fs.Stat(tree, file); err != nil || anchor == "" {
		return err
	}
	page, err := fs.ReadFile(tree, file)
	if err != nil {
		return err
	}
	seen := make(map[string]int)
	for _, match := range heading.FindAllStringSubmatch(prose(page), -1) {
		name := strings.ReplaceAll(unanchored.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[name] == 0 && anchor == name || seen[name] > 0 && anchor == fmt.Sprint(name, "-", seen[name]) {
			return nil
		}
		seen[name]++
	}
	return fmt.Errorf("%s has no heading #%s", file, anchor)
}
