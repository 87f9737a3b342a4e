// Package account holds the test that users run in their own AWS account, with
// "make test-aws", and rehearsals of it on loopback servers, which run with the
// other tests.
//
// TestAccount is two processes. The first names the resources, starts the second,
// and deletes whatever has those names once the second has ended. The second
// creates the resources and runs the tests. So no panic, time-out or signal in a
// test can skip the deletion.
package account
