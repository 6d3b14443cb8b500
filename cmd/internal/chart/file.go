package chart

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// CheckName refuses a value of --plot that names another format. It may be empty.
func CheckName(name string) error {
	if ext := filepath.Ext(name); name != "" && !strings.EqualFold(ext, ".png") {
		return fmt.Errorf("--plot draws a PNG, so name the file %s.png", strings.TrimSuffix(name, ext))
	}
	return nil
}

// Save writes what plot draws to a file, or leaves the file alone if plot fails.
func Save(name string, plot func(io.Writer) error) error {
	var image bytes.Buffer
	if err := plot(&image); err != nil {
		return err
	}
	return os.WriteFile(name, image.Bytes(), 0o666)
}
