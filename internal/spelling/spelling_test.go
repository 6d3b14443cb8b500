package spelling

import (
	"strings"
	"testing"
)

func TestSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "64": 64, "80B": 80, "4 KiB": 4096, "4ki": 4096, "12M": 12e6, "12mb": 12e6, "240kB": 240e3,
		"8.2MB": 8_200_000, "1.5GiB": 3 << 29, ".5KiB": 512, "010": 10, "2TiB": 2 << 40,
	} {
		if got, err := Size(text); got != want || err != nil {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "such as", "-1": "such as", "MB": "such as", "1.2.3": "such as", "9EiB": "such as", "1Gbit": "such as", "1MB/s": "such as",
		"1,5MB": "comma", "65,536": "comma", "12Mb": "bits", "12 Kib": "bits",
	} {
		if got, err := Size(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is %d, %v; want a refusal with %q", text, got, err, want)
		}
	}
}

func TestRate(t *testing.T) {
	for want, texts := range map[float64]string{
		1.25e9: "10Gbps|10gbps|10 Gb/s|10Gb|10G|10g|10Gbit|10GBit/s|10 Gbits/sec|10000mbit|0.01Tbps|10000000000bps|" +
			"1.25GB/s|1.25GBps|1250 MB/s|1.25 GBytes/sec|1250000000B/s",
		1 << 20: "1MiB/s|8Mibit|1024KiBps",
	} {
		for text := range strings.SplitSeq(texts, "|") {
			if got, err := Rate(text); got != want || err != nil {
				t.Errorf("%q is %v, %v; want %v", text, got, err, want)
			}
		}
	}
	for text, want := range map[string]string{
		"": "in bits", "40": "in bits", "10GB": "in bits", "10GBPS": "in bits", "10GB/S": "in bits", "-1Gbps": "in bits",
		"Gbps": "in bits", "1..2G": "in bits", "10GBbps": "in bits", "2,5Gbps": "comma",
	} {
		if got, err := Rate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is %v, %v; want a refusal with %q", text, got, err, want)
		}
	}
}

func TestName(t *testing.T) {
	for text, want := range map[string]string{
		"FatTree": "fat-tree", "fat_tree": "fat-tree", "Fat tree": "fat-tree", "fan-out": "fanout", "FANOUT": "FANOUT", "ring": "ring", "": "",
	} {
		if got := Name(text, "fat-tree", "fanout", "FANOUT"); got != want {
			t.Errorf("%q names %q, want %q", text, got, want)
		}
	}
}
