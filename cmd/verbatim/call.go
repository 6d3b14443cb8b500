package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/cmd/internal/invoke"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/rpc"
)

type callFlags struct {
	loader                 schema.Loader
	schema                 string
	headers                []string
	timeout                time.Duration
	describe, allowNonUTF8 bool
	tls                    clientTLSFlags
}

func newCallCommand() *cobra.Command {
	var f callFlags
	cmd := &cobra.Command{
		Use:   "call TARGET [SERVICE/METHOD [JSON...]]",
		Short: "List a server's methods, or call one",
		Long: `Asks the server for its schemas, which needs reflection.Register there, or reads
them from --schema. Without a method, it lists them all.

Each JSON argument is a request, and - reads requests from standard input. With
none, a stream of requests comes from standard input, and a single one is {}.
Each reply is printed as one line of JSON as soon as it arrives.

gRPC's health service needs no reflection. The method "health" stands for its
Check, which fails unless the answer is SERVING.`,
		Example: `  verbatim call host:7000
  verbatim call host:7000 kv.Store/Put '{"key": "a", "value": [1, 2]}'
  verbatim call host:7000 health '{"service": "kv.Store"}'
  verbatim call rc://host:7000 kv.Store/Watch '{"key": "a"}'`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.schema, "schema", "", "take the methods from `FILE` instead of asking the server")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "send metadata, as `'NAME: VALUE'`; may be repeated")
	flags.Var((*timeLimit)(&f.timeout), "timeout", "give up after this long, such as 5s (default: never)")
	flags.BoolVar(&f.describe, "describe", false, "print the server's schemas, or that of one SERVICE")
	addIncludeFlag(cmd, &f.loader)
	addNonUTF8Flag(cmd, &f.allowNonUTF8)
	f.tls.addTo(cmd)
	cmd.MarkFlagsMutuallyExclusive("describe", "schema")
	return cmd
}

func (f *callFlags) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if f.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return fmt.Errorf("--header %q lacks a colon; write it as 'NAME: VALUE'", header)
		}
		ctx = metadata.AppendToOutgoingContext(ctx, strings.TrimSpace(name), strings.TrimSpace(value))
	}
	opts, err := f.tls.options()
	if err != nil {
		return err
	}
	conn, err := rpc.Dial(ctx, args[0], opts...)
	if err == nil {
		defer conn.Close()
		err = abandonable(ctx, func() error { return f.use(ctx, cmd, conn, args[1:]) })
		if _, isStatus := status.FromError(err); !isStatus && errors.Is(err, context.DeadlineExceeded) {
			err = status.FromContextError(err).Err()
		}
	}
	if s, ok := status.FromError(err); ok && err != nil {
		if hint, ok := tlsHint(err); ok {
			return fmt.Errorf("%v: %s; %s", s.Code(), s.Message(), hint)
		}
		return fmt.Errorf("%v: %s", s.Code(), s.Message())
	}
	return err
}

func (f *callFlags) use(ctx context.Context, cmd *cobra.Command, conn *rpc.Conn, args []string) error {
	if len(args) > 0 && !f.describe {
		return f.call(ctx, cmd, conn, args[0], args[1:])
	}
	catalog, err := f.catalog(ctx, conn)
	switch {
	case err != nil:
		return err
	case len(args) > 1:
		return errors.New("--describe takes at most a service, and no JSON")
	case f.describe:
		return catalog.Describe(cmd.OutOrStdout(), append(args, "")[0])
	case f.schema == "" && invoke.OffersHealth(ctx, conn):
		err = invoke.Health().List(cmd.OutOrStdout())
	}
	return errors.Join(err, catalog.List(cmd.OutOrStdout()))
}

func (f *callFlags) call(ctx context.Context, cmd *cobra.Command, conn *rpc.Conn, name string, requests []string) error {
	opts := invoke.Options{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Warnings: cmd.ErrOrStderr(), AllowNonUTF8: f.allowNonUTF8}
	var m invoke.Method
	catalog, err := f.catalog(ctx, conn)
	if err == nil {
		m, err = catalog.Method(name)
	}
	if err == nil {
		return invoke.Call(ctx, conn, m, requests, opts)
	}
	if health, ok := invoke.HealthMethod(name); ok {
		return invoke.CallHealth(ctx, conn, health, requests, opts)
	}
	return err
}

func (f *callFlags) catalog(ctx context.Context, conn *rpc.Conn) (*invoke.Catalog, error) {
	if f.schema == "" {
		return invoke.Reflect(ctx, conn)
	}
	s, err := f.loader.Load(f.schema)
	if err != nil {
		return nil, err
	}
	return invoke.NewCatalog(s), nil
}
