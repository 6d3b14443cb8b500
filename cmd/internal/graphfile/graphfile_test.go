package graphfile

import (
	"reflect"
	"strings"
	"testing"
)

const clean = "parser acl 0.75\nparser \"bad #é\" 0.25\nacl out\n"

func TestGraphsAsPeopleSaveThem(t *testing.T) {
	want, err := Read(strings.NewReader(clean))
	if err != nil || want.Nodes() != 4 || want.Paths() != 2 {
		t.Fatal(want, err)
	}
	for _, text := range []string{
		"# tables\n\nparser -> acl 75%\nparser->\"bad #é\"\t25% # rare\racl out",
		"\ufeffFrom,To,Count\r\nparser,acl,3\r\nparser, \"bad #e\u0301\",1\r\nacl,out,\r\n,,\r\n",
		"parser\tacl\t3\nparser\t\"bad #é\"\t1\nacl\tout",
		"parser;acl;0,75\nparser;\"bad #é\";0,25\nacl;out;",
		"My switch,,,\n,,,\nnote,weight,target,source\n,3,acl,parser\n\"rare, we hope\",1,\"bad #é\",parser\n,,out,acl",
		"from to weight\n" + clean,
	} {
		if got, err := Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "from 1 to 2048 edges",
		"a,b,0,5":                      `line 1, "a,b,0,5": want FROM TO`,
		"a,b\n,c,1":                    "line 2",
		"a\nb c":                       "line 1",
		"a b 1\na c 0,5":               "the third column is a weight",
		"a b 1\na c":                   `line 2, "a c": only some of the edges from "a"`,
		"my own graph\na b":            "a title needs #",
		"a b -1":                       "has the weight -1",
		strings.Repeat("a", maxSize+1): "over 1 MiB",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", text, err, want)
		}
	}
}
