package iam

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// msk is the prefix of MSK's actions. Its ARNs have another.
const msk = "kafka-cluster"

var (
	rolePattern     = regexp.MustCompile(`^arn:aws[a-z-]*:iam::(\d{12}):role/[\w+=,.@/-]*[\w+=,.@-]$`)
	consumerPattern = regexp.MustCompile(`^(arn:.+)/consumer/[\w.-]{1,128}:\d+$`)
	clusterPattern  = regexp.MustCompile(`^arn:aws[a-z-]*:kafka:[a-z0-9-]+:\d{12}:cluster/[\w-]+/[\w-]+$`)
	topicPattern    = regexp.MustCompile(`^[\w.-]{1,249}$`)
	// Kafka takes any name for a group, but IAM would read these as wildcards and variables.
	groupPattern = regexp.MustCompile(`^[^*?$[:cntrl:]]+$`)
)

// AccountOfRole returns the account in a role's ARN.
func AccountOfRole(arn string) (string, error) {
	parts := rolePattern.FindStringSubmatch(arn)
	if parts == nil {
		return "", errors.New("it is not a role's ARN, such as arn:aws:iam::123456789012:role/reader")
	}
	return parts[1], nil
}

// allowSources allows what reading needs, or else assuming the role that has that.
func (b *builder) allowSources() {
	if b.StreamRole == "" {
		b.allowStreams()
		b.allowTopics()
		return
	}
	account, err := AccountOfRole(b.StreamRole)
	if err != nil {
		b.refuse("stream role %.300q: %v", b.StreamRole, err)
	}
	role := &builder{Use: b.Use, partition: b.partition}
	role.StreamRole, role.Account = "", account // a stream's name is looked up in the caller's account
	role.allowSources()
	if b.err == nil {
		b.err = role.err
	}
	if b.ForStreamRole {
		b.policy.Statement = role.policy.Statement
		return
	}
	b.allow("StreamRole", "sts", []string{b.StreamRole}, "AssumeRole")
}

// allowConsumer is for a fan-out consumer's ARN, which also says where its stream is.
func (b *builder) allowConsumer() {
	var owner string
	if parts := consumerPattern.FindStringSubmatch(b.FanOutName); parts != nil {
		owner = parts[1]
	}
	for _, given := range b.Streams {
		if given != owner && !strings.HasSuffix(owner, "/"+given) {
			b.refuse("fan-out consumer %.300q: it is not the ARN of a consumer of stream %.300q", b.FanOutName, given)
		}
	}
	b.allow("Streams", stream.service, b.arns(stream, owner), "DescribeStreamSummary", "ListShards")
	b.allow("FanOut", stream.service, []string{b.FanOutName}, "DescribeStreamConsumer", "SubscribeToShard")
}

func (b *builder) allowStreams() {
	streams := b.arns(stream, b.Streams...)
	switch {
	case strings.HasPrefix(b.FanOutName, "arn:"):
		b.allowConsumer()
	case b.fansOut():
		var all []string
		for _, arn := range streams {
			all = append(all, arn+"/consumer/*")
		}
		b.allow("Streams", stream.service, streams, "DescribeStreamSummary", "ListShards", "RegisterStreamConsumer")
		b.allow("FanOut", stream.service, all, "DescribeStreamConsumer", "SubscribeToShard")
	default:
		b.allow("Streams", stream.service, streams, "DescribeStreamSummary", "GetRecords", "GetShardIterator", "ListShards")
	}
}

func (u Use) fansOut() bool { return u.FanOut || u.FanOutName != "" }

func (b *builder) allowTopics() {
	if b.Cluster == "" {
		return
	}
	if !clusterPattern.MatchString(b.Cluster) {
		b.refuse("MSK cluster %.300q: use its ARN, which ends in cluster/NAME/UUID", b.Cluster)
	}
	b.allow("Cluster", msk, []string{b.Cluster}, "Connect")
	b.allow("Topics", msk, b.inCluster("topic", topicPattern, b.Topics...), "DescribeTopic", "ReadData")
	if b.FromGroup != "" && b.FromGroup != b.MirrorGroup {
		b.allow("FromGroup", msk, b.inCluster("group", groupPattern, b.FromGroup), "DescribeGroup")
	}
	if b.MirrorGroup != "" {
		b.allow("MirrorGroup", msk, b.inCluster("group", groupPattern, b.MirrorGroup), "AlterGroup", "DescribeGroup")
	}
}

// inCluster returns the ARNs of the cluster's topics or groups.
func (b *builder) inCluster(resource string, pattern *regexp.Regexp, names ...string) (arns []string) {
	prefix := strings.Replace(b.Cluster, ":cluster/", ":"+resource+"/", 1)
	for _, name := range names {
		if !pattern.MatchString(name) {
			b.refuse("Kafka %s %.300q: a policy cannot name it", resource, name)
		}
		arns = append(arns, prefix+"/"+name)
	}
	slices.Sort(arns)
	return slices.Compact(arns)
}

// homeOfStreams returns where the streams are, and so their keys. If they are in several
// places it is the workers' own, and the keys of the others have to be given by ARN.
func (b *builder) homeOfStreams() (region, account string) {
	type place struct{ region, account string }
	named := place{b.Region, b.Account}
	if roleAccount, err := AccountOfRole(b.StreamRole); err == nil {
		named.account = roleAccount
	}
	home := named
	for i, stream := range b.Streams {
		found := named
		if parts := arnPattern.FindStringSubmatch(stream); parts != nil {
			found = place{parts[3], parts[4]}
		}
		if i > 0 && found != home {
			return b.Region, b.Account
		}
		home = found
	}
	return home.region, home.account
}
