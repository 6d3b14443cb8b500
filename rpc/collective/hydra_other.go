//go:build !linux

package collective

func hydraJob(string) string { return "" }
