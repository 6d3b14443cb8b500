package collective

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

// secretFile is in the home directory, which the hosts of a cluster usually share.
const secretFile = ".verbatim-secret"

// userSecret returns a secret that only this user's processes have, and makes it if there is none.
func userSecret() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil { // a launcher may pass on few variables
		u, err := user.Current()
		if err != nil {
			return "", err
		}
		home = u.HomeDir
	}
	path := filepath.Join(home, secretFile)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = createSecret(path)
	case err == nil && info.Mode().Perm()&0o077 != 0:
		err = fmt.Errorf("other users have access to %s, so delete it", path)
	}
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(path)
	secret := strings.TrimSpace(string(text))
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty, so delete it", path)
	}
	return secret, err
}

// createSecret leaves one whole file, however many ranks call it at once. Making a link is atomic,
// on NFS too, and fails if another rank was first.
func createSecret(path string) error {
	draft, err := os.CreateTemp(filepath.Split(path))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
