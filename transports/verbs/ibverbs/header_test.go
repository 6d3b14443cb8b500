//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

func TestHeaderMatches(t *testing.T) {
	gcc := testutil.Program(t, "gcc", "gcc")
	compile := func(facts ...string) (string, error) {
		var source strings.Builder
		source.WriteString("#include <stddef.h>\n#include <infiniband/verbs.h>\n")
		for _, fact := range facts {
			fmt.Fprintf(&source, "_Static_assert(%s, %q);\n", fact, fact)
		}
		cmd := exec.CommandContext(t.Context(), gcc, "-fsyntax-only", "-xc", "-")
		cmd.Stdin = strings.NewReader(source.String())
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	if output, err := compile(); err != nil {
		testutil.Skipf(t, "verbs.h is missing: install libibverbs-dev\n%s", output)
	}
	if _, err := compile("sizeof(struct ibv_sge) == 1"); err == nil {
		t.Fatal("a false fact compiles")
	}

	facts := append(ibverbs.HeaderFacts(), fmt.Sprint("sizeof(struct ibv_grh) == ", verbs.PrefixSize))
	for name, status := range map[string]verbs.Status{
		"SUCCESS": verbs.Success, "LOC_QP_OP_ERR": verbs.LocalOperation,
		"LOC_LEN_ERR": verbs.LocalLength, "LOC_PROT_ERR": verbs.LocalProtection,
		"WR_FLUSH_ERR": verbs.Flushed, "REM_INV_REQ_ERR": verbs.RemoteInvalid, "REM_OP_ERR": verbs.RemoteOperation,
		"RETRY_EXC_ERR": verbs.RetryExceeded, "RNR_RETRY_EXC_ERR": verbs.RNRRetryExceeded,
	} {
		facts = append(facts, fmt.Sprintf("IBV_WC_%s == %d", name, status))
	}
	if output, err := compile(facts...); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
