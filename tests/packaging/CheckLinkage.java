import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.stream.Stream;
import org.apache.xbean.asm9.ClassReader;
import org.apache.xbean.asm9.ClassVisitor;
import org.apache.xbean.asm9.FieldVisitor;
import org.apache.xbean.asm9.MethodVisitor;
import org.apache.xbean.asm9.Opcodes;

/**
 * Prints each class, method and field that a jar refers to and the class path lacks, and each
 * abstract method that one of its classes leaves unimplemented. The last line counts the references.
 */
public class CheckLinkage {
  private static final int CLASS = 7;
  private static final int FIELD = 9;
  private static final int METHOD = 10;
  private static final int INTERFACE_METHOD = 11;

  private static final Set<String> problems = new TreeSet<>();
  private static final Map<Class<?>, List<Member>> declared = new HashMap<>();
  private static int references = 0;

  public static void main(String[] arguments) throws Exception {
    try (JarFile jar = new JarFile(arguments[0])) {
      for (JarEntry entry : Collections.list(jar.entries())) {
        if (entry.getName().endsWith(".class")) {
          ClassReader reader = new ClassReader(jar.getInputStream(entry));
          try {
            checkConstants(reader);
            checkImplemented(load(reader.getClassName()));
          } catch (ClassNotFoundException | LinkageError error) {
            problems.add(reader.getClassName() + ": " + error);
          }
        }
      }
    }
    problems.forEach(System.out::println);
    System.out.println(references);
  }

  private static void checkConstants(ClassReader reader) throws ClassNotFoundException {
    char[] buffer = new char[reader.getMaxStringLength()];
    for (int index = 1; index < reader.getItemCount(); index++) {
      int at = reader.getItem(index);
      int tag = at == 0 ? 0 : reader.readByte(at - 1);
      if (tag == CLASS) {
        load(reader.readUTF8(at, buffer));
      } else if (tag == FIELD || tag == METHOD || tag == INTERFACE_METHOD) {
        Class<?> owner = load(reader.readClass(at, buffer));
        int member = reader.getItem(reader.readUnsignedShort(at + 2));
        String wanted = reader.readUTF8(member, buffer) + reader.readUTF8(member + 2, buffer);
        if (owner.getClassLoader() != null) {
          references++;
          boolean kindChanged = tag != FIELD && owner.isInterface() != (tag == INTERFACE_METHOD);
          Stream<String> present = ancestry(owner).flatMap(CheckLinkage::members).map(Member::signature);
          if (kindChanged || present.noneMatch(wanted::equals)) {
            problems.add(reader.getClassName() + " needs " + owner.getName() + "." + wanted);
          }
        }
      }
    }
  }

  private static void checkImplemented(Class<?> type) {
    if (Modifier.isAbstract(type.getModifiers())) {
      return;
    }
    List<String> missing = new ArrayList<>();
    List<String> present = new ArrayList<>();
    ancestry(type).flatMap(CheckLinkage::members).forEach(member ->
        (member.isAbstract() ? missing : present).add(member.signature()));
    missing.removeAll(present);
    missing.forEach(method -> problems.add(type.getName() + " does not implement " + method));
  }

  private static Stream<Class<?>> ancestry(Class<?> type) {
    Class<?> parent = type.isInterface() ? Object.class : type.getSuperclass();
    Stream<Class<?>> parents = Stream.concat(Stream.of(parent), Arrays.stream(type.getInterfaces()));
    return Stream.concat(
        Stream.of(type), parents.filter(Objects::nonNull).flatMap(CheckLinkage::ancestry)).distinct();
  }

  private record Member(String signature, boolean isAbstract) {}

  /** Read from the class file: reflection needs every type that a class mentions to be present. */
  private static Stream<Member> members(Class<?> type) {
    return declared.computeIfAbsent(type, CheckLinkage::readMembers).stream();
  }

  private static List<Member> readMembers(Class<?> type) {
    List<Member> members = new ArrayList<>();
    ClassVisitor collect = new ClassVisitor(Opcodes.ASM9) {
      @Override
      public FieldVisitor visitField(int access, String name, String of, String generic, Object value) {
        members.add(new Member(name + of, false));
        return null;
      }

      @Override
      public MethodVisitor visitMethod(int access, String name, String of, String generic, String[] thrown) {
        members.add(new Member(name + of, Modifier.isAbstract(access)));
        return null;
      }
    };
    String file = type.getName().replace('.', '/') + ".class";
    try (InputStream in = ClassLoader.getSystemResourceAsStream(file)) {
      if (in != null) {
        new ClassReader(in).accept(collect, ClassReader.SKIP_CODE);
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    return members;
  }

  private static Class<?> load(String name) throws ClassNotFoundException {
    return Class.forName(name.replace('/', '.'), false, ClassLoader.getSystemClassLoader());
  }
}
