import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Confluent's Parallel Consumer at its defaults, on a workload of concurrency_bench_test.go.
 * It takes the same arguments, and prints the same report, as the Go side there.
 */
public class Peer {
    static final AtomicLong handled = new AtomicLong();
    static final AtomicLong repeats = new AtomicLong();
    static final LongAdder busy = new LongAdder();
    static final Map<Long, Boolean> seen = new ConcurrentHashMap<>();
    static final AtomicLong began = new AtomicLong();
    static long from, to, leastMicros, mostMicros, failPercent;
    static volatile long fromAt, fromBusy, fromCPU;

    public static void main(String[] args) {
        from = Long.parseLong(args[12]);
        to = Long.parseLong(args[13]);
        leastMicros = Long.parseLong(args[14]);
        mostMicros = Long.parseLong(args[15]);
        failPercent = Long.parseLong(args[16]);
        var consumer = new KafkaConsumer<>(
                Map.<String, Object>of("bootstrap.servers", args[9], "group.id", args[5], "auto.offset.reset", "earliest", "enable.auto.commit", false),
                new StringDeserializer(), new ByteArrayDeserializer());
        var processor = ParallelStreamProcessor.createEosStreamProcessor(
                ParallelConsumerOptions.<String, byte[]>builder().consumer(consumer).maxConcurrency(Integer.parseInt(args[11])).build());
        processor.subscribe(List.of(args[3]));
        processor.poll(context -> handle(context.getSingleConsumerRecord().offset()));
    }

    static void handle(long offset) {
        if (from == 0 && began.getAndIncrement() == 0) {
            begin();
        }
        if (mostMicros > 0) {
            long start = System.nanoTime();
            long end = start + 1000 * ThreadLocalRandom.current().nextLong(leastMicros, mostMicros + 1);
            for (long now = start; now < end; now = System.nanoTime()) {
                LockSupport.parkNanos(end - now);
            }
            busy.add(System.nanoTime() - start);
            if (ThreadLocalRandom.current().nextInt(100) < failPercent) {
                throw new IllegalStateException("failing on purpose");
            }
            if (seen.put(offset, true) != null) {
                repeats.incrementAndGet();
            }
        }
        long count = handled.incrementAndGet();
        if (count == from) {
            begin();
        } else if (count == to) {
            System.out.println((System.nanoTime() - fromAt) + " " + (busy.sum() - fromBusy) + " " + (cpu() - fromCPU) + " " + repeats.get());
        }
    }

    static void begin() {
        fromCPU = cpu();
        fromBusy = busy.sum();
        fromAt = System.nanoTime();
    }

    static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
