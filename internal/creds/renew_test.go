package creds_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"

	"github.com/shardlease/shardlease/internal/creds"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakests"
)

const role = "arn:aws:iam::123456789012:role/worker"

// Each source is a profile and variables for the SDK's default configuration. TOKEN stands for a file.
var sources = map[string]struct {
	profile   string
	variables map[string]string
}{
	"assumed role": {profile: "role_arn=" + role + "\nsource_profile=keys\n" +
		"[profile keys]\naws_access_key_id=test\naws_secret_access_key=test"},
	"web identity": {profile: "role_arn=" + role + "\nweb_identity_token_file=TOKEN"},
	"container":    {variables: map[string]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1/"}},
}

// defaultConfig loads the SDK's configuration as a program does, but with sts as its only server.
func defaultConfig(t *testing.T, source string, sts *fakests.Server) aws.Config {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for name, value := range sources[source].variables {
		t.Setenv(name, value)
	}
	token, profile := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "config")
	text := "[default]\n" + strings.ReplaceAll(sources[source].profile, "TOKEN", token)
	check.OK(t, errors.Join(os.WriteFile(token, []byte("test"), 0o600), os.WriteFile(profile, []byte(text), 0o600)))

	cfg, err := config.LoadDefaultConfig(t.Context(),
		config.WithRegion("us-east-1"), config.WithBaseEndpoint("http://127.0.0.1:1"), config.WithHTTPClient(sts),
		config.WithSharedConfigFiles([]string{profile}), config.WithSharedCredentialsFiles([]string{}),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient = sts }))
	check.OK(t, err)
	return cfg
}

// A user is a program that signs a call every second.
type user struct {
	*testing.T
	sts      *fakests.Server
	cache    aws.CredentialsProvider
	provider aws.CredentialsProvider
	latest   fakests.Session
}

func onEverySource(t *testing.T, lifetime time.Duration, test func(*user)) {
	for source := range sources {
		t.Run(source, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				u := &user{T: t, sts: fakests.New(lifetime)}
				u.cache = defaultConfig(t, source, u.sts).Credentials
				u.provider = creds.RenewEarly(u.cache)
				_, err := u.provider.Retrieve(t.Context())
				check.OK(t, err)
				test(u)
				time.Sleep(time.Hour) // for a renewal that is under way
			})
		})
	}
}

// work checks that every call gets valid credentials without a wait that a lease would notice.
func (u *user) work(d time.Duration) {
	u.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		ctx, cancel := context.WithTimeout(u.Context(), 300*time.Millisecond)
		got, err := u.provider.Retrieve(ctx)
		cancel()
		check.OK(u, err)
		var valid bool
		u.latest, valid = u.sts.Session(got.AccessKeyID)
		check.Equal(u, "the credentials are valid", valid, true)
	}
}

func TestCredentialsAreRenewedMinutesEarlyAndOnceEach(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		for range 3 * 60 {
			u.work(time.Minute)
			check.Equal(u, "over four minutes are left", time.Until(u.latest.Expires) > 4*time.Minute, true)
		}
		check.Equal(u, "calls in three hours", u.sts.Calls(), 4)
	})
}

func TestShortSessionsAreRenewedHalfway(t *testing.T) {
	onEverySource(t, 20*time.Second, func(u *user) {
		u.work(12 * time.Second)
		u.sts.SetDown(true)
		u.work(12 * time.Second)
	})
}

func TestOldCredentialsServeThroughAnOutage(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		u.work(45 * time.Minute)
		u.sts.SetDown(true)
		u.work(14 * time.Minute)
		u.sts.SetDown(false)
		u.work(10 * time.Minute)
	})
}

func TestOutageAtAnyMomentGoesUnnoticed(t *testing.T) {
	onEverySource(t, 15*time.Minute, func(u *user) {
		for range 30 {
			u.sts.SetDown(true)
			u.work(97 * time.Second)
			u.sts.SetDown(false)
			u.work(20 * time.Second)
		}
	})
}

func TestSlowRenewalHoldsUpNoCall(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		u.sts.SetDelay(4 * time.Minute)
		u.work(70 * time.Minute)
		check.Equal(u, "calls", u.sts.Calls(), 2)
	})
}

func TestOutageThatOutlastsTheCredentialsIsNamedAndMends(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		u.sts.SetDown(true)
		time.Sleep(time.Hour)
		_, err := u.provider.Retrieve(u.Context())
		check.Contains(u, fmt.Sprint(err), "failed to refresh")

		u.sts.SetDown(false)
		u.work(time.Minute)
	})
}

func TestWaitForExpiredCredentialsEndsWithTheCall(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		u.sts.SetDelay(time.Minute)
		time.Sleep(time.Hour)
		ctx, cancel := context.WithTimeout(u.Context(), time.Second)
		defer cancel()
		_, err := u.provider.Retrieve(ctx)
		check.Is(u, err, context.DeadlineExceeded)
	})
}

func TestClientsThatShareACacheShareARenewal(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		other := *u
		other.provider = creds.RenewEarly(u.cache)
		for range 70 * 30 {
			u.work(time.Second)
			other.work(time.Second)
		}
		check.Equal(u, "calls", u.sts.Calls(), 2)
	})
}

func TestCredentialsThatTheOwnerReplacesAreTakenUp(t *testing.T) {
	onEverySource(t, time.Hour, func(u *user) {
		u.work(10 * time.Minute)
		first := u.latest
		u.cache.(*aws.CredentialsCache).Invalidate()
		u.work(62 * time.Second)
		check.Equal(u, "the session is a new one", u.latest.Expires.After(first.Expires), true)
	})
}

// instance is the SDK's provider for EC2 with a scripted metadata service, which answers only once.
type instance struct {
	*ec2rolecreds.Provider
	asked atomic.Bool
}

func (i *instance) Retrieve(context.Context) (aws.Credentials, error) {
	if i.asked.Swap(true) {
		time.Sleep(5 * time.Second)
		return aws.Credentials{}, errors.New("timed out")
	}
	return aws.Credentials{
		AccessKeyID: "instance", SecretAccessKey: "test", Source: ec2rolecreds.ProviderName,
		CanExpire: true, Expires: time.Now().Add(time.Hour),
	}, nil
}

func TestInstanceKeepsItsCredentialsWhileTheMetadataServiceIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := creds.RenewEarly(aws.NewCredentialsCache(&instance{Provider: &ec2rolecreds.Provider{}}))
		for range 2 * 3600 {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			_, err := provider.Retrieve(ctx)
			cancel()
			check.OK(t, err)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
	})
}

func TestOnlyACacheIsWrapped(t *testing.T) {
	static := credentials.NewStaticCredentialsProvider("test", "test", "")
	wrapped := creds.RenewEarly(aws.NewCredentialsCache(static))
	check.Equal(t, "wrapped again", creds.RenewEarly(wrapped) == wrapped, true)
	check.Equal(t, "no provider", creds.RenewEarly(nil), nil)
	for range 2 {
		got, err := wrapped.Retrieve(t.Context())
		check.OK(t, err)
		check.Equal(t, "key", got.AccessKeyID, "test")
	}
}

// This needs the real clock, which moves between two looks at it.
func TestCredentialsThatExpireDuringACallAreNoFault(t *testing.T) {
	for range 100 {
		expires := time.Now().Add(time.Millisecond)
		provider := creds.RenewEarly(aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "a", SecretAccessKey: "b", Source: "EC2RoleProvider", CanExpire: true, Expires: expires}, nil
		})))
		for time.Since(expires) < time.Millisecond/10 {
			got, err := provider.Retrieve(t.Context())
			check.OK(t, err)
			check.Equal(t, "key", got.AccessKeyID, "a")
		}
	}
}
