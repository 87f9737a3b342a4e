package coordinator

import "github.com/shardlease/shardlease/refresher"

// Ready reports whether the worker is in its group and not draining. Trouble
// with some of its leases leaves it ready, since it still serves the others.
func (c *Coordinator) Ready() bool {
	return c.renewer.Context().Err() == nil && c.renewer.Status().State != refresher.Draining
}

// Live is false only while restarting the process would help: a handler has
// overrun the handoff timeout, though the worker's renewals are going through.
// In an outage of the store it is true, even if handlers hang on that outage.
func (c *Coordinator) Live() bool { return !c.host.anyStuck() || !c.renewer.Steady() }
