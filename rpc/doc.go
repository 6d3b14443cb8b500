// Package rpc is Verbatim's client and server.
//
// Programs use it through the stubs that verbatim-gen makes from a FlatBuffers
// schema. They send plain structs, and receive views over the bytes that arrived:
//
//	srv := rpc.NewServer()
//	kv.RegisterStoreServer(srv, &store{})
//	err := srv.ListenAndServe(":7000")
//
// And in the client:
//
//	conn, err := rpc.Dial(ctx, "localhost:7000")
//	reply, err := kv.NewStoreClient(conn).Put(ctx, &kv.PutRequest{Key: "a", Value: blob})
//
// A [Conn] ends with its server. A [Client] reconnects, and spreads calls over
// several servers.
//
// Errors, codes and metadata are gRPC's: packages status, codes, metadata and
// peer of google.golang.org/grpc work on this package's errors and contexts.
//
// # Who owns a buffer
//
// What a program receives belongs to the garbage collector, unless it asks to
// borrow with [BorrowRequests] or [Borrow]. What it sends is its own again when
// the call or Send returns, even by deadline or cancellation. A handler's reply is
// finished with as the handler returns, unless that has called [AfterReply].
package rpc
