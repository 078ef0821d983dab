import java.io.File;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Records a short session with only kafka-clients and Apache Avro. Arguments: servers, topic, avsc folder. */
public class Produce {
  static final String AGENT = "researcher-java";
  static final String STREAM = UUID.randomUUID().toString();
  static KafkaProducer<String, ByteBuffer> producer;
  static String topic;
  static String folder;
  static long sent;

  public static void main(String[] arguments) throws Exception {
    topic = arguments[1];
    folder = arguments[2];
    Map<String, Object> config = Map.of("bootstrap.servers", arguments[0], "acks", "all");
    producer = new KafkaProducer<>(config, new StringSerializer(), new ByteBufferSerializer());
    send(event("session_start"));
    String intent =
        send(
            call("shell", "started")
                .set("arguments", "{\"command\": \"echo grüße $CRED{prod_db}\"}")
                .set("credential_handles_used", List.of("prod_db")));
    // The tool runs here, now that Kafka has acknowledged its intent.
    send(call("shell", "success").set("intent_id", intent).set("duration_ms", 12.5));
    send(event("session_end"));
    producer.close();
  }

  static GenericRecordBuilder event(String kind) throws Exception {
    return new GenericRecordBuilder(schema(kind))
        .set("event_id", UUID.randomUUID().toString())
        .set("agent_id", AGENT)
        .set("session_id", "from-java")
        .set("stream_id", STREAM)
        .set("stream_seq", sent)
        .set("timestamp", ChronoUnit.NANOS.between(Instant.EPOCH, Instant.now()));
  }

  static GenericRecordBuilder call(String tool, String status) throws Exception {
    Schema statuses = schema("tool_call").getField("execution_status").schema();
    return event("tool_call")
        .set("tool_name", tool)
        .set("execution_status", new GenericData.EnumSymbol(statuses, status));
  }

  static Schema schema(String kind) throws Exception {
    return new Schema.Parser().parse(new File(folder, kind + ".avsc"));
  }

  /** Returns the event's id once Kafka has it. */
  static String send(GenericRecordBuilder fields) throws Exception {
    GenericRecord event = fields.build();
    var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), event.getSchema());
    producer.send(new ProducerRecord<>(topic, AGENT, encoder.encode(event))).get();
    sent++;
    return event.get("event_id").toString();
  }
}
