// Package release1 is what the first release's verbatim-gen made of page.fbs. Users
// keep such code, so it must work with every later serde. Never generate it again.
package release1
