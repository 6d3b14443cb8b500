package moduletest

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	gomodule "golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

var install = flag.Bool("install", false, "install the module as a user does, which compiles its dependencies again")

// The module comes from this checkout, its dependencies from the module cache, and nothing from the network.
func TestTheREADMEsExampleRunsOnceInstalled(t *testing.T) {
	if !*install {
		t.Skip("it needs -install")
	}
	readme := glob(t, "README.md")[0]
	example, commands := readProgram(t, readme), ""
	text := read(t, []string{readme})[0]
	for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
		if block[1] == "sh" && strings.Contains(block[2], "go mod init") {
			commands = block[2]
		}
	}
	tool := regexp.MustCompile(`go install (\S+@latest)`).FindStringSubmatch(text)
	if commands == "" || example.output == "" || tool == nil {
		t.Fatal("the README lacks its example's commands or output, or the command that installs the tools")
	}
	dependencies := "file://" + filepath.Join(strings.TrimSpace(goCommand(t, root, "env", "GOMODCACHE")), "cache", "download")
	// Both ways share a module cache, and so have a version each.
	shared := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw", "GOSUMDB=off", "GOWORK=off", "GOPRIVATE=", "GONOPROXY=none", "GIT_ALLOW_PROTOCOL=file"}

	for _, way := range []struct {
		name, version string
		publish       func(t *testing.T, version, dependencies string) (env []string)
	}{{"zip", "v0.1.0", publishZip}, {"git", "v0.2.0", publishGit}} {
		t.Run(way.name, func(t *testing.T) {
			dir, env := t.TempDir(), slices.Concat(shared, way.publish(t, way.version, dependencies))
			example.write(t, dir)
			if got := shell(t, dir, env, commands); got != example.output {
				t.Errorf("the example printed\n%sand the README has\n%s", got, example.output)
			}
			if got := shell(t, dir, env, "go list -m "+module); got != module+" "+way.version+"\n" {
				t.Errorf("it has installed %s", got)
			}
			// This finds and loads each package of the tools, and compiles none.
			shell(t, t.TempDir(), env, "go install -n "+tool[1])
		})
	}
}

// publishZip makes a module proxy that has the checkout, and returns the variables that lead Go to it.
func publishZip(t *testing.T, version, dependencies string) (env []string) {
	var archive bytes.Buffer
	if err := zip.CreateFromDir(&archive, gomodule.Version{Path: module, Version: version}, root); err != nil {
		t.Fatal(err)
	}
	proxy, versions := t.TempDir(), module+"/@v/"
	program{files: map[string]string{
		versions + "list":            version + "\n",
		versions + version + ".info": `{"Version":"` + version + `"}`,
		versions + version + ".mod":  read(t, glob(t, "go.mod"))[0],
		versions + version + ".zip":  archive.String(),
	}}.write(t, proxy)
	return []string{"GOPROXY=file://" + proxy + "," + dependencies}
}

// publishGit does the same with a repository, which takes the place of the module's URL.
func publishGit(t *testing.T, version, dependencies string) (env []string) {
	repository := t.TempDir()
	env = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}
	shell(t, root, append(env, "GIT_DIR="+repository, "GIT_WORK_TREE=."),
		"git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm Release; git tag "+version)
	return append(env, "GOPROXY="+dependencies, "GONOPROXY="+module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
}

// shell runs commands until one fails, and returns what they print.
func shell(t *testing.T, dir string, env []string, commands string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", commands)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\nIf a dependency is missing, \"go mod tidy\" in the checkout puts it in the module cache.", commands, err, &stderr)
	}
	return string(out)
}
