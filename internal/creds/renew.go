// Package creds renews AWS credentials before they expire.
//
// The SDK's cache first asks for new credentials when the old have expired, and every call waits for
// the answer. A few seconds without STS at that moment would cost a worker all its leases. The cache's
// ExpiryWindow only moves that moment, since it gives the old credentials up when the window begins.
package creds

import (
	"context"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	// Renewal begins this long before credentials expire, or halfway there if that is later.
	lead = 5 * time.Minute
	// The cache is looked at this often, in case its owner has replaced the credentials.
	lookEvery = time.Minute
	// The pause after a renewal that failed, or that gave the same credentials, is within these.
	minPause, maxPause = time.Second, 10 * time.Second

	// The SDK reports a container's credentials as expired this much too soon, and an instance's by more.
	spareLife = 5 * time.Minute
	// A renewal holds calls up for this long at most, while the old credentials have spare life.
	briefWait = 250 * time.Millisecond
)

// These are the values of [aws.Credentials.Source] that the SDK's providers give.
const (
	fromContainer = "CredentialsEndpointProvider"
	fromInstance  = "EC2RoleProvider"
)

// RenewEarly returns a provider that renews the cache's credentials in the background, and gives out the
// old ones until it has succeeded or they expire. Renewal is set off by use, so there is nothing to close.
// Any provider but an [aws.CredentialsCache] is returned as it is.
func RenewEarly(provider aws.CredentialsProvider) aws.CredentialsProvider {
	cache, ok := provider.(*aws.CredentialsCache)
	if !ok || cache == nil {
		return provider
	}
	return &renewer{cache: cache}
}

type renewer struct {
	cache *aws.CredentialsCache

	mu       sync.Mutex
	held     aws.Credentials
	renewAt  time.Time // when held is to be replaced
	lookAt   time.Time // when the next attempt is due
	backoff  pace.Backoff
	underWay *attempt
}

// An attempt is one visit to the cache. Its results can be read once done is closed.
type attempt struct {
	began       time.Time
	done        chan struct{}
	credentials aws.Credentials
	err         error
}

// Retrieve implements [aws.CredentialsProvider]. It waits only if it has no credentials that are good.
func (r *renewer) Retrieve(ctx context.Context) (aws.Credentials, error) {
	held, next := r.current(ctx)
	switch {
	case held.HasKeys() && !held.CanExpire:
		return r.cache.Retrieve(ctx)
	case next == nil, valid(held): // with no attempt, they were valid a moment ago
		return held, nil
	case hasSpareLife(held):
		pace.Until(ctx, next.done, time.Until(next.began.Add(briefWait)))
		if !pace.Closed(next.done) || next.err != nil {
			return held, nil
		}
	}
	select {
	case <-next.done:
		return next.credentials, next.err
	case <-ctx.Done():
		return aws.Credentials{}, &aws.RequestCanceledError{Err: ctx.Err()}
	}
}

// ProviderSources implements [aws.CredentialProviderSource], for the SDK's user agent.
func (r *renewer) ProviderSources() []aws.CredentialSource { return r.cache.ProviderSources() }

func valid(c aws.Credentials) bool { return c.HasKeys() && !c.Expired() }

func hasSpareLife(c aws.Credentials) bool {
	return (c.Source == fromContainer || c.Source == fromInstance) && time.Since(c.Expires) < spareLife
}

// current starts an attempt if one is due. There always is one under way if the credentials are not valid.
func (r *renewer) current(ctx context.Context) (aws.Credentials, *attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	due := !valid(r.held) || r.held.CanExpire && !now.Before(r.lookAt)
	if due && r.underWay == nil {
		r.underWay = &attempt{began: now, done: make(chan struct{})}
		var unwanted aws.Credentials
		if !now.Before(r.renewAt) {
			unwanted = r.held
		}
		go r.run(context.WithoutCancel(ctx), r.underWay, unwanted)
	}
	return r.held, r.underWay
}

// run gets credentials from the cache, and has it fetch new ones if it holds those that are unwanted.
func (r *renewer) run(ctx context.Context, a *attempt, unwanted aws.Credentials) {
	defer close(a.done)
	a.credentials, a.err = r.cache.Retrieve(ctx)
	if a.err == nil && same(a.credentials, unwanted) && renewable(unwanted) {
		r.cache.Invalidate()
		a.credentials, a.err = r.cache.Retrieve(ctx)
	}
	r.finish(a)
}

func same(a, b aws.Credentials) bool {
	return a.AccessKeyID == b.AccessKeyID && a.SessionToken == b.SessionToken && a.Expires.Equal(b.Expires)
}

// renewable leaves out an instance's credentials. The cache prolongs those through an
// outage of the metadata service, which it could not do once it had been emptied.
func renewable(c aws.Credentials) bool {
	return valid(c) && c.Source != fromInstance
}

func (r *renewer) finish(a *attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.underWay = nil
	now := time.Now()
	if a.err == nil && !same(a.credentials, r.held) {
		r.held = a.credentials
		r.renewAt = r.held.Expires.Add(-min(lead, r.held.Expires.Sub(now)/2))
		r.backoff = pace.Backoff{Min: minPause, Max: maxPause}
	}
	if now.Before(r.renewAt) {
		r.lookAt = now.Add(min(lookEvery, r.renewAt.Sub(now)))
	} else {
		r.lookAt = now.Add(r.backoff.Next())
	}
}
