import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericFixed;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.SchemaStore;

/** Prints each record of the events topic in a folder as a line of JSON, using only Apache Avro. */
public class ReadArchive {
  public static void main(String[] arguments) throws IOException {
    Path folder = Path.of(arguments[0]);
    ObjectMapper json = new ObjectMapper();
    try (var paths = Files.walk(folder.resolve("manifests"))) {
      for (Path path : paths.filter(Files::isRegularFile).sorted().toList()) {
        JsonNode manifest = json.readTree(path.toFile());
        if (manifest.get("content").asText().equals("events") && manifest.hasNonNull("segment")) {
          printSegment(folder, manifest, json);
        }
      }
    }
  }

  static void printSegment(Path folder, JsonNode manifest, ObjectMapper json) throws IOException {
    // Avro computes the fingerprints itself: only a registry's ids are taken from the manifest.
    var schemas = new SchemaStore.Cache();
    var registered = new HashMap<Integer, Schema>();
    for (JsonNode schema : manifest.get("schemas")) {
      if (schema.hasNonNull("key")) {
        Schema parsed = new Schema.Parser().parse(folder.resolve(schema.get("key").asText()).toFile());
        String prefix = schema.get("prefix").asText();
        if (prefix.startsWith("00")) {
          registered.put(HexFormat.fromHexDigits(prefix.substring(2)), parsed);
        } else {
          schemas.addSchema(parsed);
        }
      }
    }
    var decoder = new BinaryMessageDecoder<GenericRecord>(new GenericData(), null, schemas);
    var segment = folder.resolve(manifest.at("/segment/key").asText()).toFile();
    try (var records = new DataFileReader<GenericRecord>(segment, new GenericDatumReader<>())) {
      for (GenericRecord record : records) {
        var row = json.createObjectNode();
        row.set("partition", manifest.at("/log/partition"));
        row.put("offset", (Long) record.get("offset"));
        row.put("link", HexFormat.of().formatHex(((GenericFixed) record.get("link")).bytes()));
        GenericRecord event = decode(decoder, registered, (ByteBuffer) record.get("value"));
        row.set("event", event == null ? null : json.readTree(event.toString()));
        System.out.write(json.writeValueAsBytes(row));
        System.out.write('\n');
      }
    }
    System.out.flush();
  }

  /** Null for junk. */
  static GenericRecord decode(
      BinaryMessageDecoder<GenericRecord> decoder, Map<Integer, Schema> registered, ByteBuffer value) {
    try {
      if (value != null && value.limit() >= 5 && value.get(0) == 0) {
        Schema schema = registered.get(value.getInt(1));
        var body = DecoderFactory.get().binaryDecoder(value.array(), 5, value.limit() - 5, null);
        return schema == null ? null : new GenericDatumReader<GenericRecord>(schema).read(null, body);
      }
      return value == null ? null : decoder.decode(value);
    } catch (IOException | AvroRuntimeException junk) {
      return null;
    }
  }
}
