// A stub of the ZED SDK's C library, for tests. Its frames come from the socket of `pickctl emulate`
// that PICKD_ZED_SOCKET names. An SVO file is played as that socket's next three frames.
//
// The file that PICKD_ZED_FAULT names is read at each call. It may hold `hang`, `crash`, `slow`, `old`,
// `open CODE` or `grab CODE`.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include <sl/c_api/zed_interface.h>

enum { ROW_PADDING_BYTES = 64, MAX_PIXEL_COUNT = 1920 * 1080, SVO_FRAME_COUNT = 3 };

typedef struct {
    unsigned char* bytes;
    int width, height;
} Mat;

static FILE* simulator;
static int remaining_frames = -1;
static struct SL_CalibrationParameters calibration;
static unsigned long long captured_ns;
static float depth_mm[MAX_PIXEL_COUNT];
static unsigned char rgb[MAX_PIXEL_COUNT][3];

// Returns 0 unless `fault` is injected, and else the code after its name, which defaults to 1.
static int get_fault_code(const char* fault) {
    FILE* file = getenv("PICKD_ZED_FAULT") ? fopen(getenv("PICKD_ZED_FAULT"), "r") : NULL;
    char name[16] = "";
    int code = 1;
    const bool is_injected = file && fscanf(file, "%15s %d", name, &code) > 0 && !strcmp(name, fault);
    if (file) fclose(file);
    return is_injected ? code : 0;
}

static bool fetch_frame(void) {
    struct SL_CameraParameters* left = &calibration.left_cam;
    char line[512];
    int age_ms;
    if (send(fileno(simulator), "F", 1, MSG_NOSIGNAL) != 1 || !fgets(line, sizeof line, simulator)) return false;
    const char* format = "{\"picture\":{\"age_ms\":%d,\"intrinsics\":{\"width\":%d,\"height\":%d,"
                       "\"focal_px\":[%f,%f],\"centre_px\":[%f,%f],\"baseline_mm\":%f";
    if (sscanf(line, format, &age_ms, &left->image_size.width, &left->image_size.height, &left->fx, &left->fy, &left->cx,
               &left->cy, &calibration.translation.x) != 8)
        return false;
    captured_ns = sl_get_current_timestamp(0) - age_ms * 1000000ULL;
    // The SDK's pixel coordinates start at the centre of the first pixel.
    left->cx -= 0.5f;
    left->cy -= 0.5f;
    const size_t pixel_count = left->image_size.width * left->image_size.height;
    return pixel_count <= MAX_PIXEL_COUNT && fread(depth_mm, 4, pixel_count, simulator) == pixel_count && fread(rgb, 3, pixel_count, simulator) == pixel_count;
}

char* sl_get_sdk_version(void) { return strdup(get_fault_code("old") ? "5.1.2" : "5.2.3"); }
void sl_free(void* memory) { free(memory); }
bool sl_create_camera(int) { return true; }
void sl_close_camera(int) { fclose(simulator); }
unsigned long long sl_get_image_timestamp(int) { return captured_ns; }
struct SL_CalibrationParameters* sl_get_calibration_parameters(int, bool raw) { return raw ? NULL : &calibration; }

unsigned long long sl_get_current_timestamp(int) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

int sl_open_camera(int, struct SL_InitParameters* parameters, const unsigned int, const char* svo, const char*, int, int,
                   const char*, const char*, const char*) {
    puts("[ZED][INFO] the SDK writes to standard output");
    fflush(stdout);
    while (get_fault_code("slow")) usleep(10000);
    if (get_fault_code("open")) return get_fault_code("open");
    if (parameters->coordinate_unit != SL_UNIT_MILLIMETER || parameters->resolution != SL_RESOLUTION_HD720 || parameters->depth_mode == SL_DEPTH_MODE_NONE)
        return SL_ERROR_CODE_INVALID_FUNCTION_PARAMETERS;
    if (parameters->input_type == SL_INPUT_TYPE_SVO) {
        if (access(svo, R_OK)) return SL_ERROR_CODE_INVALID_SVO_FILE;
        remaining_frames = SVO_FRAME_COUNT;
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, getenv("PICKD_ZED_SOCKET") ?: "/", sizeof address.sun_path - 1);
    simulator = fdopen(socket(AF_UNIX, SOCK_STREAM, 0), "r");
    const bool is_connected = !connect(fileno(simulator), (struct sockaddr*)&address, sizeof address) && fetch_frame();
    return is_connected ? SL_ERROR_CODE_SUCCESS : SL_ERROR_CODE_CAMERA_NOT_DETECTED;
}

int sl_grab(int, struct SL_RuntimeParameters* parameters) {
    // A hang lasts until the process is killed.
    if (get_fault_code("hang")) for (;;) pause();
    if (get_fault_code("crash")) abort();
    if (parameters->enable_fill_mode) return SL_ERROR_CODE_INVALID_FUNCTION_PARAMETERS;
    if (!parameters->enable_depth) return SL_ERROR_CODE_SUCCESS;
    if (remaining_frames == 0) return SL_ERROR_CODE_END_OF_SVOFILE_REACHED;
    remaining_frames -= remaining_frames > 0;
    return fetch_frame() ? get_fault_code("grab") : SL_ERROR_CODE_CAMERA_NOT_DETECTED;
}

void* sl_mat_create_new_empty(void) { return calloc(1, sizeof(Mat)); }
void sl_mat_free(void* mat, enum SL_MEM) { free(((Mat*)mat)->bytes), free(mat); }
int sl_mat_get_width(void* mat) { return ((Mat*)mat)->width; }
int sl_mat_get_height(void* mat) { return ((Mat*)mat)->height; }
int sl_mat_get_pixel_bytes(void*) { return 4; }
int sl_mat_get_step_bytes(void* mat, enum SL_MEM) { return 4 * sl_mat_get_width(mat) + ROW_PADDING_BYTES; }
int* sl_mat_get_ptr(void* mat, enum SL_MEM memory) { return memory == SL_MEM_CPU ? (int*)((Mat*)mat)->bytes : NULL; }

static inline int fill_matrix(Mat* mat, void (*write_pixel)(void* destination, int pixel)) {
    mat->width = calibration.left_cam.image_size.width;
    mat->height = calibration.left_cam.image_size.height;
    const int width = mat->width, stride = 4 * width + ROW_PADDING_BYTES;
    mat->bytes = mat->bytes ?: calloc(mat->height, stride);
    for (int y = 0; y < mat->height; y++)
        for (int x = 0; x < width; x++) write_pixel(mat->bytes + y * stride + 4 * x, y * width + x);
    return SL_ERROR_CODE_SUCCESS;
}

// Every second invalid pixel gets a false depth, which only its confidence value reveals.
static bool has_false_depth(int pixel) { return isnan(depth_mm[pixel]) && pixel % 2; }
static void write_depth(void* destination, int pixel) { *(float*)destination = has_false_depth(pixel) ? 200 : depth_mm[pixel]; }
static void write_confidence(void* destination, int pixel) { *(float*)destination = has_false_depth(pixel) ? 99 : 5; }
static void write_bgra(void* destination, int pixel) { memcpy(destination, (unsigned char[]){rgb[pixel][2], rgb[pixel][1], rgb[pixel][0], 255}, 4); }

int sl_retrieve_image(int, void* mat, enum SL_VIEW view, enum SL_MEM, int, int, void*) {
    return view == SL_VIEW_LEFT ? fill_matrix(mat, write_bgra) : SL_ERROR_CODE_INVALID_FUNCTION_PARAMETERS;
}

int sl_retrieve_measure(int, void* mat, enum SL_MEASURE measure, enum SL_MEM, int, int, void*) {
    if (measure == SL_MEASURE_DEPTH) return fill_matrix(mat, write_depth);
    return measure == SL_MEASURE_CONFIDENCE ? fill_matrix(mat, write_confidence) : SL_ERROR_CODE_INVALID_FUNCTION_PARAMETERS;
}
