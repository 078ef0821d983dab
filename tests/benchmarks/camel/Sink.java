import com.github.luben.zstd.ZstdCompressCtx;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.net.URI;
import java.util.List;
import java.util.Scanner;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import org.apache.camel.Exchange;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.impl.DefaultCamelContext;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/**
 * Copies a topic to S3 with Apache Camel: zstd as the sealer sets it, objects of 64 MiB, and no hash or lock.
 * Each line on stdin copies it once more in the same JVM, and prints the CPU and wall seconds.
 */
public class Sink extends RouteBuilder {
    final String[] args;
    final CountDownLatch done = new CountDownLatch(1);
    final ByteArrayOutputStream object = new ByteArrayOutputStream(), block = new ByteArrayOutputStream();
    final ZstdCompressCtx zstd = new ZstdCompressCtx().setStrategy(1).setMinMatch(7).setHashLog(15);
    long left;

    Sink(String[] args) {
        this.args = args;
        left = Long.parseLong(args[4]);
    }

    @Override
    public void configure() {
        from("kafka:" + args[1] + "?brokers=" + args[0] + "&groupId=" + UUID.randomUUID()
                + "&autoOffsetReset=earliest&batching=true&maxPollRecords=1000&pollTimeoutMs=100"
                + "&additionalProperties.enable.metrics.push=false"
                + "&valueDeserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer")
            .process(this::gather)
            .filter(header("CamelAwsS3Key").isNotNull())
            .to("aws2-s3:" + args[3] + "?amazonS3Client=#s3")
            .process(exchange -> { if (left == 0) done.countDown(); });
    }

    void gather(Exchange batch) throws Exception {
        var framed = new DataOutputStream(block);
        for (Object item : batch.getMessage().getBody(List.class)) {
            byte[] value = (byte[]) ((Exchange) item).getMessage().getBody();
            framed.writeInt(value.length);
            framed.write(value);
            left--;
        }
        object.write(zstd.compress(block.toByteArray()));
        block.reset();
        if (left == 0 || object.size() >= 64 << 20) {
            batch.getMessage().setHeader("CamelAwsS3Key", "camel/" + UUID.randomUUID());
            batch.getMessage().setBody(object.toByteArray());
            object.reset();
        }
    }

    /** Arguments: brokers, topic, S3 endpoint, bucket, number of records. */
    public static void main(String[] args) throws Exception {
        var s3 = S3Client.builder().endpointOverride(URI.create(args[2])).forcePathStyle(true)
            .region(Region.US_EAST_1).build();
        for (var lines = new Scanner(System.in); lines.hasNextLine(); lines.nextLine()) {
            try (var camel = new DefaultCamelContext()) {
                var sink = new Sink(args);
                camel.getRegistry().bind("s3", s3);
                camel.addRoutes(sink);
                camel.init();
                long cpu = cpuNanos(), wall = System.nanoTime();
                camel.start();
                sink.done.await();
                System.out.println((cpuNanos() - cpu) / 1e9 + " " + (System.nanoTime() - wall) / 1e9);
            }
        }
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
