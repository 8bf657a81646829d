package tenure;

import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A JSON object's texts and whole numbers, by name. It takes no notice of nesting. */
record Answer(Map<String, String> fields) {
    private static final Pattern FIELD = Pattern.compile("\"(\\w+)\":(?:\"((?:[^\"\\\\]++|\\\\.)*+)\"|(\\d+))");
    private static final Pattern ESCAPE = Pattern.compile("\\\\([\"\\\\])");

    static Answer of(String json) {
        var fields = new HashMap<String, String>();
        for (Matcher field = FIELD.matcher(json == null ? "" : json); field.find(); ) {
            var text = field.group(2);
            fields.put(field.group(1), text == null ? field.group(3) : ESCAPE.matcher(text).replaceAll("$1"));
        }
        return new Answer(fields);
    }

    String text(String name) { return fields.get(name); }

    long number(String name) { return Long.parseLong(fields.getOrDefault(name, "0")); }
}
