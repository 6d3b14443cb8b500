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
// several servers. A [Group] makes each call on several servers.
//
// Errors, codes and metadata are gRPC's: packages status, codes, metadata and
// peer of google.golang.org/grpc work on this package's errors and contexts.
//
// # Deadlines
//
// A call's deadline travels as the time that is left, so the two clocks need not
// agree. A cancellation in the last 20 ms before the deadline reaches the handler as
// the deadline. If the request took longer than that to arrive, the handler may see
// the client's deadline as a cancellation. On a busy connection, a call that is
// cancelled just after it began can take 2 ms to return.
//
// # Who owns a buffer
//
// What a program receives belongs to the garbage collector, unless it asks to
// borrow with [BorrowRequests] or [Borrow]. What it sends is its own again when
// the call or Send returns, even by deadline or cancellation. A handler's reply is
// copied as the handler returns, unless the handler has called [AfterReply].
package rpc
